"""A report's tables, which its page shows too."""

from collections.abc import Iterator
from typing import NamedTuple

from inferhouse.warehouse import text
from inferhouse.warehouse.duck import Row, literal
from inferhouse.warehouse.snapshot import Snapshot
from inferhouse.warehouse.tables.runs import Run


class Section(NamedTuple):
    title: str
    note: str
    template: str
    """A query, with {run} for the condition that picks the run."""

    def query(self, run: Run) -> str:
        return self.template.format(run=f"run_id = {literal(run.run_id)}")


def fill(sections: dict[str, Section], db: Snapshot, run: Run) -> dict[str, list[Row]]:
    return {key: db.rows(section.query(run)) for key, section in sections.items()}


def render(sections: dict[str, Section], data: Row) -> Iterator[str]:
    for key, section in sections.items():
        if data[key]:
            yield from (f"## {section.title}", section.note, text.table(data[key]))
