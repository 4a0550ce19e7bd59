"""Read the warehouse as it stood at one moment, through a DuckDB in memory."""

import re
from typing import Any

from inferhouse.warehouse import duck, samples, views
from inferhouse.warehouse.duck import Connection, Row, literal
from inferhouse.warehouse.errors import VERIFY, InferhouseError, UnknownRunError
from inferhouse.warehouse.layout import Layout, commit_number, is_whole, pattern
from inferhouse.warehouse.tables import TABLES
from inferhouse.warehouse.tables.operations import SERVER_SAMPLES
from inferhouse.warehouse.tables.runs import DAMAGED, RUN, Run
from inferhouse.warehouse.tables.table import Table

ASKS_FOR_SCHEMA = re.compile(r"\b(show|pragma|information_schema|duckdb_\w+|pg_\w+)\b", re.I)


def _damaged(run_id: str) -> InferhouseError:
    return InferhouseError(f"Run {run_id} is damaged. {VERIFY}")


class Snapshot:
    """Views are defined as queries name them. Given `run_ids`, it opens only their files, and
    given `sample_days`, only the last days of samples.
    """

    def __init__(
        self, layout: Layout, *run_ids: str, use_index: bool = True, sample_days: int = 0
    ) -> None:
        self.layout, self.sample_days = layout, sample_days
        self.db = duck.connect()
        self.defined: set[tuple[str, bool]] = set()
        self.index = max(layout.generations(), default=None) if use_index and not run_ids else None
        self.in_index: dict[Table, set[str]] = {}
        self.lenient = not run_ids
        self.unreadable: set[str] = set()
        self.heads = layout.heads(*run_ids)
        wanted = [f"{head}/run" for head in self.heads.values()]
        self.unindexed = len(set(wanted) - self._indexed(RUN))
        self.db.execute("CREATE SCHEMA internal")
        self.db.execute(f"CREATE VIEW internal.heads AS {self._scan(RUN, wanted)}")

    def damaged(self) -> list[str]:
        """The runs that queries so far have had to leave out."""
        return sorted({re.split("[./]", part)[0] for part in self.unreadable})

    def execute(self, query: str, params: Row | None = None) -> Connection:
        self.define(query)
        return self.db.execute(query, params)

    def rows(self, query: str, **params: Any) -> list[Row]:
        return duck.rows(self.execute(query, params))

    def define(self, query: str) -> None:
        """Create the views that a query needs."""
        described = bool(ASKS_FOR_SCHEMA.search(query))
        of_one_run = views.named_in(" ".join(re.findall(r"(\w+)_of\b", query.lower())))
        named = views.NAMES if described else views.named_in(query) + of_one_run
        for name in views.with_inputs(named):
            if self.defined.isdisjoint({(name, True), (name, described)}):
                own = views.VIEWS.get(name)
                body = own.query if own else f"SELECT * EXCLUDE _part FROM ({self.scan(name)})"
                views.define(self.db, name, body, described)
                self.defined.add((name, described))
        for name in of_one_run:
            self.db.execute(
                f"CREATE OR REPLACE MACRO {name}_of(it) AS TABLE FROM {name} WHERE run_id = it"
            )

    def scan(self, table: str) -> str:
        """A query of a table's current rows."""
        if not TABLES[table].of_runs:
            files = samples.files(self.layout, self.sample_days)
            return SERVER_SAMPLES.scan([pattern(path) for path in files])
        if self.unreadable and not self.lenient:
            raise _damaged(self.damaged()[0])
        parts = self.db.execute(
            "FROM (SELECT unnest(parts) AS part FROM internal.heads) WHERE ends_with(part, ?)",
            [f"/{table}"],
        )
        return self._scan(TABLES[table], [part for (part,) in parts.fetchall()])

    def head(self, run_id: str) -> Run | None:
        """A run's last commit, which may be its deletion, or stand in for one that is damaged."""
        if f"{(name := self.heads.get(run_id))}/run" in self.unreadable:
            return Run("", run_id, status=DAMAGED, commits=commit_number(str(name)))
        found = self.rows("FROM internal.heads WHERE run_id = $id", id=run_id)
        return Run.from_row(found[0]) if found else None

    def matching(self, reference: str) -> list[Run]:
        """The runs that an id, `latest`, a name or the start of an id can mean, newest first."""
        if f"{self.heads.get(reference)}/run" in self.unreadable:
            raise _damaged(reference)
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
        raise UnknownRunError(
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

    def index_scan(self, table: Table) -> str:
        path = self.index and self.index / f"{table.name}.parquet"
        return table.scan([pattern(path)] if path and is_whole(path) else [])

    def _indexed(self, table: Table) -> set[str]:
        if not (self.index and table.indexed):
            return set()
        if table not in self.in_index:
            query = f"SELECT list(DISTINCT _part) FROM ({self.index_scan(table)})"
            self.in_index[table] = set(self.db.execute(query).fetchall()[0][0] or ())
        return self.in_index[table]

    def _scan(self, table: Table, parts: list[str]) -> str:
        """Read these parts from the index where it has them, and from their own files otherwise."""
        indexed, runs = self._indexed(table), pattern(self.layout.runs)
        rest = [part for part in parts if part not in indexed]
        # One bad run must not hide the list of all the others.
        if table is RUN or (self.lenient and table.indexed):
            self.unreadable.update(
                it for it in rest if not is_whole(self.layout.runs / f"{it}.parquet")
            )
        own = table.scan([f"{runs}/{part}.parquet" for part in rest if part not in self.unreadable])
        if not indexed:
            return own
        stale = ", ".join(map(literal, ["", *indexed.difference(parts)]))
        return f"({own}) UNION ALL ({self.index_scan(table)} WHERE _part NOT IN ({stale}))"
