"""Commands that list and manage runs."""

import sys
from typing import Annotated

from cyclopts import Parameter

from inferhouse.commands.options import Name, Rows, RunRef, Tags
from inferhouse.commands.sql import print_rows, warn_of_damage
from inferhouse.warehouse.layout import GRACE_S
from inferhouse.warehouse.store import Warehouse

GLANCE = """run_id, name, study, status, strftime(started_at, '%Y-%m-%d %H:%M') AS started,
    model, engine, array_to_string(tags, ', ') AS tags"""


def runs(
    *,
    study: Annotated[str | None, Parameter(help="Only runs of this study.")] = None,
    tag: Annotated[str | None, Parameter(help="Only runs with this tag.")] = None,
    limit: Annotated[int | None, Parameter(help="How many. A table shows 50 by default.")] = None,
    format: Rows = "table",
) -> None:
    snapshot = Warehouse().snapshot()
    query = f"""
        SELECT {GLANCE if format == "table" else "*"} FROM runs
        WHERE ($study IS NULL OR study = $study) AND ($tag IS NULL OR list_contains(tags, $tag))
        ORDER BY landed_at DESC LIMIT $limit
    """
    snapshot.define(query)
    warn_of_damage(snapshot)
    if format == "table" and not snapshot.rows("SELECT 1 FROM runs LIMIT 1"):
        print(f"No runs in {snapshot.layout.root} yet. Try `inferhouse demo`.", file=sys.stderr)
        return
    limit = limit or (50 if format == "table" else None)
    print_rows(snapshot.db.sql(query, params={"study": study, "tag": tag, "limit": limit}), format)


def label(
    run: RunRef,
    /,
    *,
    name: Name = None,
    tag: Tags = None,
    untag: Annotated[list[str] | None, Parameter(help="A tag to remove.")] = None,
) -> None:
    warehouse = Warehouse()
    labelled = warehouse.label(warehouse.snapshot().find(run), name, tag or (), untag or ())
    warehouse.tidy()
    print(f"Run {labelled.run_id}: name {labelled.name!r}, tags {labelled.tags}", file=sys.stderr)


def delete(
    runs: Annotated[list[str], Parameter(help="Ids or their starts, unshared names, or `latest`.")],
    /,
) -> None:
    warehouse = Warehouse()
    snapshot = warehouse.snapshot()
    damaged = snapshot.damaged()
    found = [snapshot.head(it) if it in damaged else snapshot.find(it, exact=True) for it in runs]
    doomed = {run.run_id: run for run in found if run}
    for run in doomed.values():
        warehouse.delete(run)
    warehouse.tidy()
    print(
        f"Deleted {', '.join(doomed)}. Queries in progress may still need the files, so the first "
        f"change after {GRACE_S // 60} minutes removes them.",
        file=sys.stderr,
    )
