"""The sql command."""

import shutil
import sys
from typing import Annotated

from cyclopts import Parameter
from duckdb import DuckDBPyRelation

from inferhouse.commands.options import Rows
from inferhouse.warehouse import dump
from inferhouse.warehouse.errors import VERIFY
from inferhouse.warehouse.snapshot import Snapshot
from inferhouse.warehouse.store import Warehouse

MOST_TABLE_ROWS = 1000


def sql(
    query: Annotated[
        str,
        Parameter(
            help="DuckDB SQL, or - for stdin. `SHOW TABLES` lists the views.",
            allow_leading_hyphen=True,
        ),
    ],
    /,
    *,
    format: Rows = "table",
) -> None:
    query = sys.stdin.read() if query == "-" else query
    snapshot = Warehouse().snapshot()
    snapshot.define(query)
    if (relation := snapshot.db.sql(query)) is not None:
        print_rows(relation, format)
    if snapshot.db.execute("FROM duckdb_tables").fetchall():
        kept = f"Make lasting ones in {snapshot.layout.catalog}."
        print(f"Warning: this command keeps no table. {kept}", file=sys.stderr)
    warn_of_damage(snapshot)


def warn_of_damage(snapshot: Snapshot) -> None:
    for run_id in snapshot.damaged():
        print(f"Warning: run {run_id} is damaged, and left out. {VERIFY}", file=sys.stderr)


def print_rows(relation: DuckDBPyRelation, format: str) -> None:
    if format == "table":
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 10_000
        relation.show(max_rows=MOST_TABLE_ROWS, max_width=width)
    else:
        {"csv": dump.to_csv, "json": dump.to_json}[format](relation, sys.stdout)
