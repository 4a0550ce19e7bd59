"""Keep the index fresh, and remove files that no reader can still need."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from inferhouse.warehouse import catalog
from inferhouse.warehouse.layout import GRACE_S, Layout, commit_name, publish
from inferhouse.warehouse.snapshot import Snapshot
from inferhouse.warehouse.tables import TABLES

MOST_UNINDEXED = 50


def tidy(layout: Layout) -> None:
    snapshot = Snapshot(layout)
    if snapshot.unindexed > MOST_UNINDEXED:
        compact(snapshot)
    sweep(snapshot)


def compact(snapshot: Snapshot) -> None:
    """Write a new generation of the index."""
    layout = snapshot.layout
    queries = {name: snapshot.scan(name) for name, table in TABLES.items() if table.indexed}
    layout.index.mkdir(exist_ok=True)
    with layout.staging() as staged:
        for name, query in {"run": "FROM internal.heads", **queries}.items():
            path = staged / f"{name}.parquet"
            snapshot.db.sql(query).order("run_id").write_parquet(str(path), compression="zstd")
        publish(staged, layout.index / f"{time.time_ns():020}")


def sweep(snapshot: Snapshot, grace_s: float = GRACE_S) -> None:
    """Remove the indexes and commits that were superseded more than `grace_s` ago."""
    layout = snapshot.layout

    def settled(successor: Path) -> bool:
        with suppress(FileNotFoundError):
            return time.time() - successor.stat().st_ctime >= grace_s
        return False

    for old in [path for path in layout.generations() if settled(path)][:-1]:
        shutil.rmtree(old, ignore_errors=True)

    dead: set[str] = set()
    for run in snapshot.rows("SELECT run_id, commits, parts FROM internal.heads WHERE commits > 1"):
        *earlier, head = (commit_name(run["run_id"], n + 1) for n in range(run["commits"]))
        if settled(layout.runs / head):
            dead |= set(earlier) - {part.partition("/")[0] for part in run["parts"]}
    if dead := dead.intersection(layout.commits()):
        # Clients of warehouse.duckdb glob every commit, so this waits until there is none.
        with layout.staging() as trash, catalog.alone(layout) as unread:
            for name in dead if unread else ():
                with suppress(FileNotFoundError):
                    (layout.runs / name).rename(trash / name)
