"""Commands that give out one run's results."""

import inspect
import json
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from inferhouse.commands.options import Category, Document, Phase, RunRef
from inferhouse.warehouse import reports
from inferhouse.warehouse.errors import InferhouseError
from inferhouse.warehouse.store import Warehouse
from inferhouse.warehouse.tables.runs import Run


def report(
    run: RunRef,
    /,
    *,
    format: Document = "markdown",
    category: Category = None,
    phase: Phase = None,
    top_k: Annotated[
        list[int] | None, Parameter(help="Routing: a k to give the mass of. Repeat for more.")
    ] = None,
) -> None:
    warehouse = Warehouse()
    found = warehouse.snapshot().find(run)
    measure = reports.study(found.study).measure
    options = given(measure, found, category=category, phase=phase, top_k=top_k)
    print_document(reports.build(warehouse, found, **options), reports.to_markdown, format)


def export(
    run: RunRef,
    /,
    *,
    to: Annotated[
        str,
        Parameter(
            help="npz for routing and judge; sglang for routing; "
            "frontier or frontier-summary for cache."
        ),
    ],
    out: Annotated[Path, Parameter(help="Where to write.")],
    category: Category = None,
    phase: Phase = None,
    engine: Annotated[
        str | None, Parameter(help="Judge: whose answers. By default the reference's.")
    ] = None,
) -> None:
    warehouse = Warehouse()
    found = warehouse.snapshot().find(run)
    if found.status != "completed":
        raise InferhouseError(f"Run {found.run_id} is {found.status}, so it has nothing to export.")
    module = f"inferhouse.warehouse.exports.{found.study}"
    formats = import_module(module).FORMATS if find_spec(module) else {}
    if to not in formats:
        offered = ", ".join(formats) or "CSV and JSON, through `inferhouse sql`"
        raise InferhouseError(f"A {found.study} run does not export to {to!r}, but to {offered}.")
    options = given(formats[to], found, category=category, phase=phase, engine=engine)
    out.parent.mkdir(parents=True, exist_ok=True)
    formats[to](warehouse.snapshot(found.run_id), found, out, **options)
    print(f"Wrote {out}.", file=sys.stderr)


def given(function: Callable[..., Any], run: Run, **options: Any) -> dict[str, Any]:
    """The options that were set, all of which the function must take."""
    options = {key: value for key, value in options.items() if value is not None}
    for key in options.keys() - inspect.signature(function).parameters.keys():
        raise InferhouseError(f"--{key.replace('_', '-')} does not apply to this {run.study} run.")
    return options


def print_document(data: Any, to_markdown: Callable[[Any], str], format: str) -> None:
    if format == "json":
        print(json.dumps(data, indent=1, default=lambda moment: moment.isoformat()))
    elif sys.stdout.isatty():
        from rich.console import Console
        from rich.markdown import Markdown

        Console().print(Markdown(to_markdown(data)))
    else:
        print(to_markdown(data))
