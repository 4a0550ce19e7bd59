"""What a stored table is."""

from dataclasses import dataclass

from inferhouse.warehouse.duck import literal

Column = tuple[str, str]
"""A column's SQL type and its comment."""


@dataclass(frozen=True, eq=False)
class Table:
    """Rows of runs. Each commit that has some holds one file of them, called a part."""

    name: str
    comment: str
    own_columns: dict[str, Column]
    indexed: bool = False
    """Small enough for the index to hold its rows of every run."""

    @property
    def columns(self) -> dict[str, Column]:
        return {"run_id": ("VARCHAR", "The run's id."), **self.own_columns}

    @property
    def types(self) -> dict[str, str]:
        """The file's columns: the public ones, and the name of the part that a row came in."""
        return {name: kind for name, (kind, _) in self.columns.items()} | {"_part": "VARCHAR"}

    def scan(self, patterns: list[str]) -> str:
        """A query of these files. Naming the schema gives older files' missing columns as NULL."""
        if not patterns:
            nulls = ", ".join(f'NULL::{kind} AS "{name}"' for name, kind in self.types.items())
            return f"SELECT {nulls} LIMIT 0"
        schema = ", ".join(
            f"'{name}': {{name: '{name}', type: '{kind}', default_value: NULL}}"
            for name, kind in self.types.items()
        )
        files = ", ".join(map(literal, patterns))
        return f"FROM read_parquet([{files}], hive_partitioning = false, schema = MAP {{{schema}}})"
