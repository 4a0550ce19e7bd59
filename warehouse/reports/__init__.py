"""A run's report, as data and as Markdown.

Each study has a module here with `measure` (the data), `headline` (its meaning, in a sentence) and
`sections` (its Markdown).
"""

from importlib import import_module
from types import ModuleType
from typing import Any

from inferhouse.warehouse import text
from inferhouse.warehouse.duck import Row
from inferhouse.warehouse.store import Warehouse
from inferhouse.warehouse.tables.runs import Run


def study(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name}")


def provenance(run: Run) -> Row:
    return {key: value for key, value in vars(run).items() if key not in ("parts", "commits")}


def build(warehouse: Warehouse, run: Run, **options: Any) -> Row:
    if run.status != "completed":
        return {"headline": f"The run is {run.status}. {run.error}", "run": provenance(run)}
    data = study(run.study).measure(warehouse.snapshot(run.run_id), run, **options)
    return {"headline": study(run.study).headline(data), **data, "run": provenance(run)}


def headline(warehouse: Warehouse, run: Run) -> str:
    return str(build(warehouse, run)["headline"])


def to_markdown(report: Row) -> str:
    run = report["run"]
    blocks = [
        f"# {run['study'].capitalize()}: {text.markdown(run['name'] or run['run_id'])}",
        text.markdown(report["headline"]),
        *(f"> **Warning:** {text.markdown(warning)}" for warning in run["warnings"]),
        *(study(run["study"]).sections(report) if run["status"] == "completed" else ()),
        "## Provenance",
        text.facts({key: value for key, value in run.items() if key not in ("warnings", "error")}),
    ]
    return "\n\n".join(blocks)
