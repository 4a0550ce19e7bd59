"""warehouse.duckdb: views over the runs' files, for any DuckDB client.

The views glob, so a commit never opens this file. It is written only when it is new, has moved or
is out of date, and then in place, since analysts keep tables of their own in it.
"""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import duckdb

from inferhouse.warehouse import duck, views
from inferhouse.warehouse.duck import Connection, literal
from inferhouse.warehouse.layout import Layout, pattern
from inferhouse.warehouse.tables import TABLES
from inferhouse.warehouse.tables.operations import SERVER_SAMPLES
from inferhouse.warehouse.tables.runs import RUN
from inferhouse.warehouse.tables.table import Table

OLDEST_CLIENT = "v1.3.0"
"""An older layout stores lambdas in a syntax that DuckDB 2.0's shell warns of, on stdout."""
STAMP = ".views"


@contextmanager
def alone(layout: Layout) -> Iterator[Connection | None]:
    """The catalog if it is sound and no client has it open, and None otherwise."""
    try:
        db = duck.connect(layout.catalog, storage_compatibility_version=OLDEST_CLIENT)
    except duckdb.Error:
        yield None
    else:
        with closing(db):
            yield db


def refresh(layout: Layout) -> None:
    """Bring the views up to date. If a client holds the file, or the folder cannot be written, a
    later command does.
    """
    queries, macros = _queries(layout), _macros(layout)
    described = [(name, views.meanings(name), views.VIEWS.get(name)) for name in views.NAMES]
    digest = hashlib.sha256(repr((queries, macros, described)).encode()).hexdigest()
    stamp = layout.root / STAMP
    if layout.catalog.exists() and stamp.exists() and stamp.read_text() == digest:
        return
    try:
        _write_empty_parts(layout)
        with layout.staging() as staged:
            target = layout if layout.catalog.exists() else Layout(staged)
            with alone(target) as db:
                if not db:
                    return
                _define(db, queries, macros)
            with suppress(FileExistsError):
                layout.catalog.hardlink_to(target.catalog)
        stamp.write_text(digest)
    except (OSError, duckdb.Error) as error:  # Such as an analyst's table with a new view's name.
        print(f"Warning: the views in {layout.catalog} are out of date: {error}", file=sys.stderr)


def _queries(layout: Layout) -> dict[str, str]:
    heads, tables = _stored(layout, "'*'", "internal.heads")
    # A day's files and their merger exist side by side for a while.
    sampled = SERVER_SAMPLES.scan([f"{pattern(layout.samples)}/*/*.parquet"])
    tables[SERVER_SAMPLES.name] = f"SELECT DISTINCT * EXCLUDE _part {sampled}"
    return {"heads": heads, **tables, **{name: view.query for name, view in views.VIEWS.items()}}


def _stored(layout: Layout, folders: str, heads: str | None = None) -> tuple[str, dict[str, str]]:
    """The query of the runs' last commits, and of each table, in the `folders` that SQL names."""
    runs = literal(f"{pattern(layout.runs)}/")

    def scan(table: Table) -> str:
        return table.read([f"{runs} || {folders} || '/{table.name}.parquet'"])

    # Not a window: DuckDB 2.0 makes that a self-join, whose sides list the files at two moments.
    last = f"SELECT DISTINCT ON (run_id) * {scan(RUN)} ORDER BY run_id, commits DESC"
    # The heads are listed before the rows, so every part that they name is found.
    return last, {
        name: "SELECT stored.* EXCLUDE _part FROM (SELECT unnest(parts) AS _part FROM "
        f"{heads or f'({last})'}) AS live JOIN ({scan(table)}) AS stored USING (_part)"
        for name, table in TABLES.items()
        if table.of_runs
    }


def _macros(layout: Layout) -> list[str]:
    """`<view>_of(run_id)`, which opens that run's files alone."""
    _, tables = _stored(layout, "(wanted_run || '*')")
    bodies = tables | {name: view.query for name, view in views.VIEWS.items() if name != "runs"}
    return [
        f"CREATE OR REPLACE MACRO {name}_of(wanted_run) AS TABLE WITH "
        + ", ".join(f"{step} AS ({bodies[step]})" for step in steps)
        + f" FROM {name}"
        for name in bodies
        if bodies.keys() >= set(steps := views.with_inputs([name]))
    ]


def _define(db: Connection, queries: dict[str, str], macros: list[str]) -> None:
    db.begin()
    db.execute("CREATE SCHEMA IF NOT EXISTS internal")
    db.execute(f"CREATE OR REPLACE VIEW internal.heads AS {queries['heads']}")
    for name in views.with_inputs(views.NAMES):
        views.define(db, name, queries[name])
    db.execute("; ".join(macros))
    db.commit()


def _write_empty_parts(layout: Layout) -> None:
    """A glob that matches nothing is an error, so each table has one file without rows."""
    with duck.connect() as db:
        for table in [RUN, *TABLES.values()]:
            empty = (layout.runs if table.of_runs else layout.samples) / ".empty"
            if not (target := empty / f"{table.name}.parquet").exists():
                layout.write(db.sql(table.scan([])), target)
