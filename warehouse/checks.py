"""Whether a run has regressed."""

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatch
from typing import NamedTuple

from inferhouse.warehouse import text
from inferhouse.warehouse.comparison import SHIFT, compare
from inferhouse.warehouse.duck import Row
from inferhouse.warehouse.errors import InferhouseError
from inferhouse.warehouse.store import Warehouse
from inferhouse.warehouse.tables.runs import Run

PIN = "baseline"
UNTIMED = " Its speed is not held against a baseline on other hardware."


class Rule(NamedTuple):
    """`slack` is negative where lower is worse. A timed figure's is a share of the baseline."""

    metrics: str
    slack: float
    timed: bool = False


RULES = (
    Rule("*.argmax_agreement", -0.01),
    Rule("*.p99_abs_dp", 0.02),
    Rule("*.top1", -0.02),
    Rule("*_hit_ratio", -0.02),
    Rule("completed_share", -0.01),
    Rule("acceptance_rate", -0.02),
    Rule("diverged_steps", 0),
    Rule(SHIFT, 0.05),
    Rule("*_per_s", -0.1, timed=True),
)


def baseline_of(warehouse: Warehouse, run: Run) -> Run | None:
    """The newest pinned run of its name, or else the first, so that a slow drift adds up."""
    db = warehouse.snapshot()
    found = db.rows(
        f"""
        SELECT run_id FROM runs WHERE name = $name AND study = $study AND status = 'completed'
        ORDER BY if('{PIN}' IN tags, landed_at, NULL) DESC NULLS LAST, landed_at LIMIT 1
        """,
        name=run.name,
        study=run.study,
    )
    return db.find(found[0]["run_id"]) if found and found[0]["run_id"] != run.run_id else None


def check(
    warehouse: Warehouse,
    run: Run,
    baseline: Run | None,
    least: Sequence[str] = (),
    most: Sequence[str] = (),
) -> Row:
    """`least` and `most` hold METRIC=VALUE, and add to the run's own thresholds or replace them.
    A threshold replaces the baseline for its metric.
    """
    if baseline and baseline.status != "completed":
        raise InferhouseError(f"Run {baseline.run_id} is {baseline.status}, so it is no baseline.")
    moved = bool(baseline and run.status == "completed" and baseline.hardware != run.hardware)
    results = {it["metric"]: it for it in compare(warehouse, baseline or run, run)["results"]}
    verdicts = []

    def hold(metric: str, limit: float, higher: bool, against: Run | None) -> None:
        value = results[metric]["after"]
        passed = value is not None and (value >= limit if higher else value <= limit)
        row = {"metric": metric, "value": value, "limit_value": limit, "passed": passed}
        verdicts.append(row | {"baseline_run_id": against and against.run_id})

    if run.status == "completed":
        for side, given in (("min", least), ("max", most)):
            thresholds = dict(_thresholds([*run.params.get(side, ()), *given], results))
            for metric, limit in thresholds.items():
                hold(metric, limit, side == "min", None)
        named = {verdict["metric"] for verdict in verdicts}
        for rule in RULES if baseline else ():
            for metric, it in results.items():
                if metric in named or it["before"] is None or not fnmatch(metric, rule.metrics):
                    continue
                if rule.timed and (moved or not it["after"]):
                    continue
                limit = it["before"] + rule.slack * (it["before"] if rule.timed else 1)
                hold(metric, limit, rule.slack < 0, baseline)
    failed = [verdict for verdict in verdicts if not verdict["passed"]]
    return {
        "headline": _headline(run, verdicts, failed) + UNTIMED * moved,
        "run_id": run.run_id,
        "regressed": bool(failed) or run.status != "completed",
        "verdicts": verdicts,
    }


def _thresholds(given: Sequence[str], results: Mapping[str, Row]) -> Iterator[tuple[str, float]]:
    for name, _, value in (threshold.partition("=") for threshold in given):
        metrics = [it for it in results if name.strip() in (it, it.partition(".")[2])]
        if not metrics:
            raise InferhouseError(f"This run has no figure {name!r}. It has {', '.join(results)}.")
        try:
            yield from ((metric, float(value)) for metric in metrics)
        except ValueError as error:
            raise InferhouseError(f"The threshold of {name} is not a number: {value!r}.") from error


def _headline(run: Run, verdicts: list[Row], failed: list[Row]) -> str:
    title = f"Run {run.run_id}" + (f" ({run.name})" if run.name else "")
    if run.status != "completed":
        return f"{title} is {run.status}. {run.error}"
    if not verdicts:
        return f"{title} has no threshold, and no baseline to be held against."
    if not failed:
        return f"{title} passed {text.counted(len(verdicts), 'check')}."
    return (
        f"{title} regressed: "
        + "; ".join(
            f"{it['metric']} is {text.figure(it['value'])}, "
            f"past its limit of {text.figure(it['limit_value'])}"
            for it in failed
        )
        + "."
    )


def to_markdown(found: Row) -> str:
    table = [text.table(found["verdicts"])] if found["verdicts"] else []
    return "\n\n".join([text.markdown(found["headline"]), *table])
