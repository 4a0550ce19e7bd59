"""What changed between two runs."""

from collections.abc import Iterator
from typing import Any

from inferhouse.warehouse import text
from inferhouse.warehouse.duck import Row
from inferhouse.warehouse.errors import InferhouseError
from inferhouse.warehouse.store import Warehouse
from inferhouse.warehouse.tables.runs import Run

SHIFT = "expert_load_shift"


def compare(warehouse: Warehouse, before: Run, after: Run) -> Row:
    if before.study != after.study:
        raise InferhouseError(f"A {before.study} run does not compare with a {after.study} run.")
    db = warehouse.snapshot(before.run_id, after.run_id)
    ids = {"before": before.run_id, "after": after.run_id}
    results = db.rows(
        """
        SELECT metric, max(value) FILTER (run_id = $before) AS before,
            max(value) FILTER (run_id = $after) AS after, after - before AS change
        FROM run_figures GROUP BY metric ORDER BY metric
        """,
        **ids,
    )
    if after.study == "routing" and before.status == after.status == "completed":
        [(shift,)] = db.execute(LOAD_SHIFT, ids).fetchall()
        results.append({"metric": SHIFT, "before": 0.0, "after": shift, "change": shift})
        [(overlap,)] = db.execute(HOT_OVERLAP, ids).fetchall()
        results.append(
            {"metric": "hot_set_overlap", "before": 1.0, "after": overlap, "change": overlap - 1}
        )
    old, new = (dict(_settings(run)) for run in (before, after))
    return {
        **ids,
        "settings": [
            {"setting": key, "before": old.get(key), "after": new.get(key)}
            for key in sorted(old | new)
            if old.get(key) != new.get(key)
        ],
        "results": results,
        "agreement": db.rows(AGREEMENT, **ids) if after.study == "judge" else [],
    }


# Total variation distance, averaged over layers. An expert that one run lacks has no share there.
LOAD_SHIFT = """
    SELECT sum(abs(gap)) / 2 / count(DISTINCT layer)
    FROM (
        SELECT layer, sum(share * ((run_id = $after)::INTEGER - (run_id = $before)::INTEGER)) AS gap
        FROM expert_load WHERE category IS NULL AND phase IS NULL GROUP BY layer, expert
    )
"""
HOT_OVERLAP = """
    SELECT coalesce(max(overlap_share), 0) FROM expert_hot_overlap
    WHERE run_id = $after AND other_run_id = $before
        AND coalesce(category, phase, other_category, other_phase) IS NULL
"""
AGREEMENT = """
    SELECT other_engine AS before, engine AS after, n, max_abs_dp, mean_abs_dp, p99_abs_dp,
        argmax_agreement
    FROM judge_pairs WHERE run_id = $after AND other_run_id = $before ORDER BY 1, 2
"""


def _settings(run: Run) -> Iterator[tuple[str, Any]]:
    def flat(key: str, value: Any) -> Iterator[tuple[str, Any]]:
        if not isinstance(value, dict) and text.known(value):
            yield key, value
        for inner, item in value.items() if isinstance(value, dict) else ():
            if not inner.endswith("_s") and inner != "mixed":  # Those are timings.
                yield from flat(f"{key}.{inner}", item)

    for key in ("status", "model", "revision", "engine", "input_digest", "params"):
        yield from flat(key, getattr(run, key))
    for key in ("engine_settings", "versions", "hardware"):
        yield from flat(key, getattr(run, key))


def to_markdown(found: Row) -> str:
    blocks = [f"# {found['before']} against {found['after']}"]
    for key in ("results", "agreement", "settings"):
        if found[key] or key != "agreement":
            blocks += [f"## {key.capitalize()}", text.table(found[key])]
    return "\n\n".join(blocks)
