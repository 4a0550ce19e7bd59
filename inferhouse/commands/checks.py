"""Commands that hold one run against another."""

from inferhouse.commands.options import Document, RunRef
from inferhouse.commands.results import print_document
from inferhouse.warehouse import checks, comparison
from inferhouse.warehouse.store import Warehouse


def compare(before: RunRef, after: RunRef, /, *, format: Document = "markdown") -> None:
    warehouse = Warehouse()
    find = warehouse.snapshot().find
    found = comparison.compare(warehouse, find(before), find(after))
    print_document(found, comparison.to_markdown, format)


def check(
    run: RunRef,
    /,
    *,
    baseline: str | None = None,
    min: list[str] | None = None,
    max: list[str] | None = None,
    format: Document = "markdown",
) -> None:
    """Exits with status 1 on a regression.

    Args:
        baseline: By default the newest run of its name that is tagged baseline, or else the first.
        min: METRIC=VALUE that it must reach. Repeat for more.
        max: METRIC=VALUE that it must stay under. Repeat for more.
    """
    warehouse = Warehouse()
    find = warehouse.snapshot().find
    against = find(baseline) if baseline else checks.baseline_of(warehouse, find(run))
    found = checks.check(warehouse, find(run), against, min or (), max or ())
    print_document(found, checks.to_markdown, format)
    if found["regressed"]:
        raise SystemExit(1)
