"""The import command."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from inferhouse.commands.options import Name, Tags
from inferhouse.commands.summary import announce
from inferhouse.tasks.progress import say, status
from inferhouse.warehouse.errors import InferhouseError, InputError
from inferhouse.warehouse.store import Warehouse
from inferhouse.warehouse.text import counted


def import_(
    paths: Annotated[list[Path], Parameter(help="Files, or folders to search.")],
    /,
    *,
    name: Name = None,
    tag: Tags = None,
    sidecar: Annotated[
        Path | None, Parameter(help="A Frontier run's sidecar, if it is not in its fixture folder.")
    ] = None,
    keep_corrupt: Annotated[
        bool, Parameter(help="Land an event log's corrupt lines as text, in place of refusing it.")
    ] = False,
    replace: Annotated[bool, Parameter(help="Read content anew that has already landed.")] = False,
) -> None:
    from inferhouse.warehouse.readers import discover

    found = []
    for path in paths:
        entries = list(discover.walk(path))
        if not (runs := [(place, reader) for place, reader in entries if reader]):
            raise InputError(path, f"nothing here is a format that import reads: {discover.KNOWN}.")
        if others := [place for place, reader in entries if not reader]:
            say(f"Passing over {counted(len(others), 'unknown file')}, such as {others[0]}.")
        found += runs

    warehouse, failures = Warehouse(), []
    options = {"sidecar": sidecar, "keep_corrupt": keep_corrupt, "warehouse": warehouse}

    @contextmanager
    def set_aside() -> Iterator[None]:
        try:
            yield
        except InputError as error:
            failures.append(str(error))

    for number, (place, reader) in enumerate(found):
        landed = []
        with set_aside(), status("Importing") as show:
            show(str(place), number, len(found) if len(found) > 1 else None)
            for source in discover.sources(place, reader, **options):
                with set_aside():
                    landed.append(warehouse.land(source, name, tag or (), replace))
        for run, fresh in landed:
            announce(warehouse, run, fresh)
            if not fresh and (name or tag):
                say(f"Its name is now {run.name!r}, and its tags are {run.tags}.")
    warehouse.tidy()
    if failures:
        raise InferhouseError("\nerror: ".join(failures))
