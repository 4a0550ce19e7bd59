"""A query's rows as CSV or JSON, streamed."""

import csv
import json
from typing import TextIO

from duckdb import DuckDBPyRelation

from inferhouse.warehouse import duck
from inferhouse.warehouse.text import spreadsheet


def to_csv(relation: DuckDBPyRelation, out: TextIO) -> None:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(map(spreadsheet, relation.columns))
    numeric = [kind.id.endswith(("int", "integer", "double", "float")) for kind in relation.types]
    texts = [place for place, is_number in enumerate(numeric) if not is_number]
    for row in map(list, relation.select("COLUMNS(*)::VARCHAR").iter_rows()):
        for place in texts:
            row[place] = row[place] and spreadsheet(row[place])
        writer.writerow(row)


def to_json(relation: DuckDBPyRelation, out: TextIO) -> None:
    """One array of objects."""
    opening = "["
    for (row,) in relation.set_alias("_row").select("to_json(_row)").iter_rows():
        out.write(opening + _finite(row))
        opening = ",\n"
    out.write("[]\n" if opening == "[" else "]\n")


def _finite(row: str) -> str:
    if "NaN" in row or "Infinity" in row:
        return duck.to_json(json.loads(row))
    return row
