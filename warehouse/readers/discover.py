"""Tell what a path holds."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from inferhouse.warehouse.errors import InputError
from inferhouse.warehouse.readers import counts, job
from inferhouse.warehouse.stage import Stage
from inferhouse.warehouse.store import Source
from inferhouse.warehouse.tables.runs import Run

READERS = (job, counts)
KNOWN = "expert counts (.npz, or a folder of layer_<id>.npy) and finished job folders"


def walk(path: Path) -> Iterator[tuple[Path, ModuleType | None]]:
    """Each run at or under a path with its reader, and each other file with None.
    A run's folder claims all that is beneath it.
    """
    if not path.exists():
        raise InputError(path, "no such file or folder.")
    reader = next((reader for reader in READERS if reader.recognises(path)), None)
    if reader or not path.is_dir():
        yield path, reader
        return
    for child in sorted(path.iterdir()):
        if not child.name.startswith(".") and (child.is_file() or not child.is_symlink()):
            yield from walk(child)


def source(path: Path, reader: ModuleType) -> Source:
    """The reader's source, whose run also records where it came from."""
    found: Source = reader.source(path)

    def read(stage: Stage) -> Run:
        run = found.read(stage)
        digest = run.input_digest or found.digest
        return replace(run, source=str(path.resolve()), input_digest=digest)

    return replace(found, read=read)
