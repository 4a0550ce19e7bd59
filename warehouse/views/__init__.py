"""The metrics, one view to a file.

A file starts with comment lines: first what one row is, then `column: meaning` for each column
that it does not inherit by name from a table or view that it reads.
"""

import re
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path

from inferhouse.warehouse.duck import Connection, literal
from inferhouse.warehouse.tables import TABLES
from inferhouse.warehouse.tables.runs import RUN


@dataclass(frozen=True)
class View:
    comment: str
    columns: dict[str, str]
    query: str


def _parse(text: str) -> View:
    header, query = text.split("\n\n", 1)
    comment, *columns = re.split(r"\n-- (\w+): ", re.sub(r"\n-- (?!\w+: ) *", " ", header))
    return View(comment[3:], dict(zip(columns[::2], columns[1::2], strict=True)), query)


VIEWS = {
    path.stem: _parse(path.read_text("utf-8"))
    for path in sorted(Path(__file__).parent.glob("*.sql"))
}
NAMES = [*TABLES, *VIEWS]


def named_in(query: str) -> list[str]:
    words = set(re.findall(r"\w+", query.lower()))
    return [name for name in NAMES if name in words]


def inputs(name: str) -> list[str]:
    read = re.findall(r"(?:FROM|JOIN) \w+", VIEWS[name].query) if name in VIEWS else []
    return named_in(" ".join(read))


def with_inputs(names: list[str]) -> list[str]:
    """These names and all that they read, each after its own inputs."""
    graph: dict[str, list[str]] = {}
    waiting = list(names)
    while waiting:
        if (name := waiting.pop()) not in graph:
            graph[name] = inputs(name)
            waiting += graph[name]
    return list(TopologicalSorter(graph).static_order())


def meanings(name: str) -> dict[str, str]:
    """The comments that a table's or view's columns can take."""
    if name in VIEWS and name != "runs":
        inherited = [item for source in inputs(name) for item in meanings(source).items()]
        return dict(inherited) | VIEWS[name].columns
    return {column: text for column, (_, text) in TABLES.get(name, RUN).columns.items()}


def define(db: Connection, name: str, query: str, commented: bool = True) -> None:
    """Create a table's or view's public face."""
    db.execute(f"CREATE OR REPLACE VIEW {name} AS {query}")
    if not commented:
        return
    comments, comment = meanings(name), (VIEWS.get(name) or TABLES[name]).comment
    statements = [f"COMMENT ON VIEW {name} IS {literal(comment)}"] + [
        f'COMMENT ON COLUMN {name}."{column}" IS {literal(comments[column])}'
        for column in db.table(name).columns
    ]
    db.execute("; ".join(statements))
