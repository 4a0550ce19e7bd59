"""Read the warehouse as it stood at one moment, through a DuckDB in memory."""

import re
from typing import Any

from inferhouse.warehouse import duck, samples, views
from inferhouse.warehouse.duck import Connection, Row, literal
from inferhouse.warehouse.errors import InferhouseError
from inferhouse.warehouse.layout import Layout, pattern
from inferhouse.warehouse.tables import TABLES
from inferhouse.warehouse.tables.runs import RUN, Run
from inferhouse.warehouse.tables.table import Table

ASKS_FOR_SCHEMA = re.compile(r"\b(show|pragma|information_schema|duckdb_\w+|pg_\w+)\b", re.I)


class Snapshot:
    """Views are defined as queries name them. Given `run_ids`, it opens only their files."""

    def __init__(self, layout: Layout, *run_ids: str) -> None:
        self.layout = layout
        self.db = duck.connect()
        self.defined: set[str] = set()
        self.index = None if run_ids else next(reversed(layout.generations()), None)
        heads = layout.heads()
        wanted = [f"{heads[run_id]}/run" for run_id in run_ids or heads if run_id in heads]
        self.unindexed = len(set(wanted) - self._indexed(RUN))
        self.db.execute("CREATE SCHEMA internal")
        self.db.execute(f"CREATE TABLE internal.heads AS {self._scan(RUN, wanted)}")

    def execute(self, query: str, params: Row | None = None) -> Connection:
        self.define(query)
        return self.db.execute(query, params)

    def rows(self, query: str, **params: Any) -> list[Row]:
        return duck.rows(self.execute(query, params))

    def define(self, query: str) -> None:
        """Create the views that a query needs."""
        names = views.NAMES if ASKS_FOR_SCHEMA.search(query) else views.named_in(query)
        for name in views.with_inputs(names):
            if name in self.defined:
                continue
            if name in TABLES:
                views.define(self.db, name, f"SELECT * EXCLUDE _part FROM ({self.scan(name)})")
            else:
                views.define(self.db, name, views.VIEWS[name].query)
            self.defined.add(name)

    def scan(self, table: str) -> str:
        """A query of a table's current rows."""
        if not TABLES[table].of_runs:
            return TABLES[table].scan([pattern(path) for path in samples.files(self.layout)])
        parts = self.db.execute(
            "FROM (SELECT unnest(parts) AS part FROM internal.heads) WHERE ends_with(part, ?)",
            [f"/{table}"],
        )
        return self._scan(TABLES[table], [part for (part,) in parts.fetchall()])

    def head(self, run_id: str) -> Run | None:
        """A run's last commit, which may be its deletion."""
        found = self.rows("FROM internal.heads WHERE run_id = $id", id=run_id)
        return Run.from_row(found[0]) if found else None

    def matching(self, reference: str) -> list[Run]:
        """The runs that an id, `latest`, a name or the start of an id can mean, newest first."""
        for condition, limit in (
            ("run_id = $it", 1),
            ("$it = 'latest'", 1),
            ("name = $it", 2),
            ("starts_with(run_id, $it) AND $it <> ''", 2),
        ):
            if found := self.rows(
                f"FROM internal.heads WHERE status <> 'deleted' AND {condition} "
                f"ORDER BY landed_at DESC LIMIT {limit}",
                it=reference,
            ):
                return [Run.from_row(row) for row in found]
        raise InferhouseError(
            f"No run in {self.layout.root} matches {reference!r}. `inferhouse runs` lists them."
        )

    def find(self, reference: str, *, exact: bool = False) -> Run:
        """The run meant. A shared name means its newest run, unless `exact`."""
        run, *others = self.matching(reference)
        if others and (exact or run.name != reference):
            raise InferhouseError(
                f"{reference!r} matches several runs, such as {run.run_id} and {others[0].run_id}. "
                "Give the whole id."
            )
        return run

    def _index_scan(self, table: Table) -> str:
        path = self.index and self.index / f"{table.name}.parquet"
        return table.scan([pattern(path)] if path and path.exists() else [])

    def _indexed(self, table: Table) -> set[str]:
        if not (self.index and table.indexed):
            return set()
        parts = self.db.execute(f"SELECT DISTINCT _part FROM ({self._index_scan(table)})")
        return {part for (part,) in parts.fetchall()}

    def _scan(self, table: Table, parts: list[str]) -> str:
        """Read these parts from the index where it has them, and from their own files otherwise."""
        indexed, runs = self._indexed(table), pattern(self.layout.runs)
        own = table.scan([f"{runs}/{part}.parquet" for part in parts if part not in indexed])
        if not indexed:
            return own
        stale = ", ".join(map(literal, ["", *indexed.difference(parts)]))
        return f"({own}) UNION ALL ({self._index_scan(table)} WHERE _part NOT IN ({stale}))"
