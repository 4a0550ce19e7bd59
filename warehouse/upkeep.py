"""Keep the index fresh, and remove files that no reader can still need."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from inferhouse.warehouse import catalog
from inferhouse.warehouse.layout import GRACE_S, STAGED, Layout, commit_name, is_whole, publish
from inferhouse.warehouse.snapshot import Snapshot
from inferhouse.warehouse.tables import TABLES
from inferhouse.warehouse.tables.runs import Run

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


def drop_damaged(layout: Layout, run: Run) -> None:
    """Of a run that was just replaced or deleted. Clients that glob would trip over these files."""
    for name in (commit_name(run.run_id, number) for number in range(1, run.commits)):
        for path in (layout.runs / name).glob("*.parquet"):
            if not is_whole(path):
                path.unlink(missing_ok=True)


def sweep(snapshot: Snapshot, grace_s: float = GRACE_S) -> None:
    """Remove what killed processes left, and what was superseded more than `grace_s` ago."""
    layout = snapshot.layout

    def settled(successor: Path) -> bool:
        with suppress(FileNotFoundError):
            return time.time() - successor.stat().st_ctime >= grace_s
        return False

    for _ in layout.abandoned():
        pass
    for lock in layout.root.glob(f"{STAGED}.lock"):
        if settled(lock) and not lock.with_suffix("").exists():
            lock.unlink(missing_ok=True)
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
