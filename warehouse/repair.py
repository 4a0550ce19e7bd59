"""Read every file of a warehouse, mend what has a second copy, and rebuild what is derived."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import duckdb
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from inferhouse.warehouse import catalog, duck, upkeep
from inferhouse.warehouse.errors import InputError
from inferhouse.warehouse.layout import Layout
from inferhouse.warehouse.readers import job
from inferhouse.warehouse.snapshot import Snapshot
from inferhouse.warehouse.stage import Stage
from inferhouse.warehouse.store import Source, Warehouse
from inferhouse.warehouse.tables import TABLES
from inferhouse.warehouse.tables.operations import REGRESSIONS
from inferhouse.warehouse.tables.runs import DAMAGED, RUN, Run

DAMAGED_DATABASE = re.compile("not a valid DuckDB|Could not read enough bytes|Corrupt database")


class Finding(NamedTuple):
    text: str
    mended: bool = True


def verify(warehouse: Warehouse) -> Iterator[Finding]:
    layout = warehouse.layout
    broken = _unreadable([*layout.runs.glob("*/*.parquet"), *layout.samples.glob("*/*.parquet")])
    for path in broken:
        _set_aside(path)
        if path.is_relative_to(layout.samples):
            yield Finding(f"{path} was damaged, and its samples are set aside.")

    for head in layout.heads().values():
        yield from _from_index(layout, f"{head}/run")
    db = Snapshot(layout, use_index=False)
    parts = db.execute("SELECT list(run_id), list(parts) FROM internal.heads").fetchall()[0]
    harmed = set(db.damaged())
    for run_id, own in zip(*(it or () for it in parts), strict=True):
        for part in own:
            yield from _from_index(layout, part)
            if not _path(layout, part).exists():
                harmed.add(run_id)
    for run_id in sorted(harmed):
        yield from _from_raw_files(warehouse, run_id)

    upkeep.compact(db := Snapshot(layout, use_index=False))
    upkeep.sweep(db)
    yield from _views(layout)


def _path(layout: Layout, part: str) -> Path:
    return layout.runs / (part if part.endswith("/raw") else f"{part}.parquet")


def _set_aside(path: Path) -> None:
    if path.exists() and path.stat().st_size:
        path.replace(path.with_name(f"{path.name}.damaged"))
    path.unlink(missing_ok=True)


def _unreadable(paths: list[Path]) -> list[Path]:
    def fails(path: Path) -> bool:
        try:
            with ParquetFile(path) as file:
                file.scan_contents()
        except (pa.ArrowInvalid, OSError) as error:
            # Only Arrow's own complaints have no errno. The others say nothing of the content.
            if getattr(error, "errno", None) and path.exists():
                raise
            return path.exists()
        return False

    with ThreadPoolExecutor(4) as pool:
        return [path for path, bad in zip(paths, pool.map(fails, paths), strict=True) if bad]


def _from_index(layout: Layout, part: str) -> Iterator[Finding]:
    if (path := _path(layout, part)).exists() or part.endswith("/raw"):
        return
    with suppress(duckdb.Error):  # The index may be damaged too.
        db = Snapshot(layout)
        rows = db.db.sql(db.index_scan(TABLES.get(path.stem, RUN)))
        if len(rows := rows.filter(f"_part = {duck.literal(part)}")):
            layout.write(rows, path)
            yield Finding(f"{path} was damaged or missing, and is restored from the index.")


def _from_raw_files(warehouse: Warehouse, run_id: str) -> Iterator[Finding]:
    layout, db = warehouse.layout, warehouse.snapshot(run_id)
    known, head = db.head(run_id), db.heads[run_id]
    assert known
    parts = known.parts or [f"{head}/raw"] * (known.status == DAMAGED)
    if not (lost := [it for it in [f"{head}/run", *known.parts] if not _path(layout, it).exists()]):
        return
    kept = [it for it in parts if it.endswith(f"/{REGRESSIONS.name}") and it not in lost]

    def read(stage: Stage) -> Run:
        run = job.sources(layout.raw(parts))[0].read(stage)
        return replace(run, source=known.source, parts=kept)

    if any(part.endswith("/raw") for part in parts):
        with suppress(InputError):
            warehouse.land(Source(run_id, read), anew=True)
            yield Finding(f"Run {run_id} was damaged, and is read anew from its raw files.")
            return
    # An empty file stops a query, where a missing one would let it answer with part of the run.
    for path in (_path(layout, part) for part in lost if not part.endswith("/raw")):
        path.parent.mkdir(exist_ok=True)
        path.touch()
    yield Finding(
        f"Run {run_id} has lost {', '.join(lost)}. Import {known.source or 'its source'} again "
        f"with --replace, or `inferhouse delete {run_id}`.",
        mended=False,
    )


def _views(layout: Layout) -> Iterator[Finding]:
    """The file may hold analysts' tables, so it is replaced only on a sure sign of damage."""
    try:
        with duck.connect(layout.catalog, access_mode="read_only") as db:
            db.execute("FROM duckdb_views").fetchall()
    except duckdb.Error as error:
        if DAMAGED_DATABASE.search(str(error)):
            for path in (layout.catalog, layout.catalog.with_suffix(".duckdb.wal")):
                _set_aside(path)
            yield Finding(f"{layout.catalog} was damaged. It is set aside, and made anew.")
        elif layout.catalog.exists():
            yield Finding(f"A later command writes the views, since this one cannot: {error}")
    (layout.root / catalog.STAMP).unlink(missing_ok=True)
    catalog.refresh(layout)
