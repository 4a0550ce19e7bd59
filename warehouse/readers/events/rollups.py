"""What a run's events add up to."""

import json

from inferhouse.tasks.engine.p0 import STEP_RESULT
from inferhouse.warehouse import duck
from inferhouse.warehouse.duck import Row, literal
from inferhouse.warehouse.readers import outcomes
from inferhouse.warehouse.readers.events import replicas
from inferhouse.warehouse.readers.events.lines import CORRUPT
from inferhouse.warehouse.stage import Stage
from inferhouse.warehouse.tables import speculation as tables

RESULT = dict.fromkeys(("requested_k", "k", "verified", "accepted", "emitted"), "INTEGER[]")
RESULT |= {"keys": "VARCHAR[]", "decoding": "BOOLEAN[]"}
DP_METADATA = {
    "num_tokens_per_rank": "BIGINT[]",
    "num_tokens_across_dp": "BIGINT[]",
    "num_pad_tokens": "JSON",
}
COMPARED_AT_ONCE = 1_000_000


def write(stage: Stage) -> list[str]:
    """The stage's `events` are the new ones at first. Returns the run's warnings."""
    db = stage.db
    _outcomes(stage)
    stage.extend(tables.EVENTS)
    db.execute("CREATE VIEW plans AS FROM events WHERE request_count NOT NULL")
    processes = duck.rows(
        db.execute(f"""
            WITH steps AS (
                SELECT *, coalesce(dp.num_tokens_per_rank, dp.num_tokens_across_dp) AS ranks,
                    coalesce(
                        try_cast(dp.num_pad_tokens AS BIGINT),
                        list_sum(try_cast(dp.num_pad_tokens AS BIGINT[]))
                    ) AS padding
                FROM (
                    SELECT *, {_parsed("scheduled_dp_metadata", DP_METADATA)} AS dp FROM plans
                )
            )
            SELECT process, any_value(role) AS role, max(dp_rank) AS dp_rank, count(*) AS steps,
                min(step) AS first_step, max(step) AS last_step, min(monotonic_s) AS start_s,
                sum(total_scheduled_rows)::BIGINT AS total_scheduled_rows,
                sum(verify_logical_rows)::BIGINT AS verify_logical_rows,
                count(ranks) AS dp_steps,
                avg(list_max(ranks) / nullif(list_avg(ranks), 0)) AS dp_imbalance,
                sum(len(ranks) * list_max(ranks) - list_sum(ranks))::BIGINT AS dp_uneven_rows,
                sum(padding)::BIGINT AS dp_pad_rows
            FROM steps GROUP BY process ORDER BY process
        """)
    )
    replica = replicas.assign(processes, db)
    leaders = [it for it in processes if replica[it["process"]] == it["process"]]
    _distribution(stage, leaders)
    [(events, corrupt, first)] = db.execute(f"""
        SELECT count(*), count(*) FILTER (event = '{CORRUPT}'),
            min({{'file': process, 'line': line}}) FILTER (event = '{CORRUPT}')
        FROM events
    """).fetchall()
    warnings = _compare(stage, processes, replica, bool(corrupt))
    names = ("steps", "total_scheduled_rows", "verify_logical_rows")
    outcomes.total(
        stage, "measured", events=events, **{n: sum(it[n] for it in leaders) for n in names}
    )
    if corrupt:
        warnings.append(
            f"{corrupt:,} corrupt lines are kept as events named {CORRUPT}, the first from "
            f"{first['file']}, line {first['line']}. Processes are compared up to their first."
        )
    return warnings


def _parsed(column: str, structure: dict[str, str]) -> str:
    return f"json_transform({column}, {literal(json.dumps(structure))})"


def _outcomes(stage: Stage) -> None:
    stage.db.execute("CREATE TABLE IF NOT EXISTS prompts (prompt_id INTEGER, category VARCHAR)")
    columns = ", ".join(f"unnest(result.{name}) AS {name}" for name in RESULT)
    stage.write(
        tables.SPEC_OUTCOMES,
        f"""
        WITH results AS (
            SELECT {_parsed("payload", RESULT)} AS result
            FROM events WHERE event = '{STEP_RESULT}'
        )
        SELECT category, decoding, requested_k, k, verified, accepted, emitted,
            count(*) AS request_steps
        FROM (SELECT {columns} FROM results)
        LEFT JOIN prompts ON keys = prompt_id::VARCHAR
        WHERE accepted NOT NULL AND verified NOT NULL
        GROUP BY ALL
        """,
    )
    stage.extend(tables.SPEC_OUTCOMES)


def _distribution(stage: Stage, leaders: list[Row]) -> None:
    """Replicas' intervals are lined up by step."""
    origins = ", ".join(f"({literal(it['process'])}, {it['start_s']!r})" for it in leaders)
    width = max((it["last_step"] for it in leaders), default=0) // 50 + 1
    stage.write(
        tables.SPEC_TIMELINE,
        f"""
        WITH counted AS NOT MATERIALIZED (
            SELECT step // {width} * {width} AS first_step, monotonic_s - origin AS time,
                request_count, spec_k_histogram
            FROM plans
            JOIN (VALUES {origins or "('', 0)"}) AS leaders(process, origin) USING (process)
        ),
        intervals AS (
            SELECT first_step, min(time) AS start_s, sum(request_count) AS requests
            FROM counted GROUP BY first_step
        ),
        drafted AS (
            SELECT first_step, key AS k, sum(value) AS request_steps
            FROM (
                SELECT first_step, unnest(map_entries(spec_k_histogram), recursive := true)
                FROM counted
            )
            WHERE k > 0 GROUP BY ALL
        ),
        undrafted AS (
            SELECT first_step, 0 AS k, any_value(requests) - coalesce(sum(request_steps), 0)
            FROM intervals LEFT JOIN drafted USING (first_step) GROUP BY first_step
        )
        SELECT first_step, start_s, k, request_steps
        FROM (FROM drafted UNION ALL FROM undrafted) JOIN intervals USING (first_step)
        WHERE request_steps > 0
        ORDER BY first_step, k
        """,
    )
    stage.write(
        tables.SPEC_K,
        "SELECT k, sum(request_steps) AS request_steps FROM spec_timeline GROUP BY k ORDER BY k",
    )


def _compare(
    stage: Stage, processes: list[Row], replica: dict[str, str | None], corrupt: bool
) -> list[str]:
    db = stage.db
    db.execute("CREATE TABLE outcomes (process VARCHAR, step BIGINT, fault VARCHAR, steps BIGINT)")
    for it in processes:
        it["replica"] = leader = replica[it["process"]]
        if leader in (None, it["process"]):
            continue
        # A corrupt line may have been a plan, after which the nth plans no longer line up.
        sound = (
            f"""AND line < (SELECT coalesce(min(line), 1e18) FROM events
            WHERE event = '{CORRUPT}' AND process = plans.process)"""
            * corrupt
        )
        for start in range(it["first_step"], it["last_step"] + 1, COMPARED_AT_ONCE):
            db.execute(
                f"""
                INSERT INTO outcomes
                WITH span AS NOT MATERIALIZED (
                    FROM plans WHERE step >= $start AND step < $start + {COMPARED_AT_ONCE}
                        AND semantic_plan_digest NOT NULL {sound}
                ),
                pairs AS (
                    SELECT step, CASE
                        WHEN ours.semantic_plan_digest <> theirs.semantic_plan_digest
                            THEN 'diverged'
                        WHEN ours.ordered_plan_digest <> theirs.ordered_plan_digest
                            THEN 'reordered'
                    END AS fault
                    FROM span AS ours JOIN span AS theirs USING (step)
                    WHERE ours.process = $process AND theirs.process = $leader
                )
                SELECT $process, if(fault IS NULL, NULL, step), fault, count(*)
                FROM pairs GROUP BY ALL
                """,
                {"start": start, "process": it["process"], "leader": leader},
            )
    counts = db.execute("SELECT process, fault, sum(steps)::BIGINT FROM outcomes GROUP BY ALL")
    found = {(process, fault): steps for process, fault, steps in counts.fetchall()}
    for it in processes:
        kinds = {kind: found.get((it["process"], kind), 0) for kind in ("reordered", "diverged")}
        kinds["compared"] = found.get((it["process"], None), 0) + sum(kinds.values())
        it |= kinds if kinds["compared"] else dict.fromkeys(kinds)
    stage.write(
        tables.SPEC_RANK_FAULTS, "FROM outcomes WHERE fault NOT NULL ORDER BY step, process"
    )
    if processes:
        columns = tables.SPEC_PROCESSES.own_columns
        stage.write_rows(tables.SPEC_PROCESSES, [{c: it[c] for c in columns} for it in processes])

    warnings = [
        f"{it['process']} {kind} from {it['replica']} in {it[kind]:,} of {it['compared']:,} steps."
        for it in processes
        for kind in ("diverged", "reordered")
        if it[kind]
    ]
    if unknown := [it["process"] for it in processes if not it["replica"]]:
        warnings.append(
            f"The plans of {', '.join(unknown)} match no other log well enough to tell their "
            "replica, so they are neither compared nor counted."
        )
    return warnings
