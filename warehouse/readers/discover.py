"""Tell what a path holds."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType

from inferhouse.warehouse.errors import InputError
from inferhouse.warehouse.readers import aiperf, counts, frontier, guidellm, job, traces, vllm_bench
from inferhouse.warehouse.stage import Stage
from inferhouse.warehouse.store import Source
from inferhouse.warehouse.tables.runs import Run

READERS = (job, counts, frontier, guidellm, vllm_bench, aiperf, traces)
KNOWN = (
    "finished job folders, expert counts (.npz, or a folder of layer_<id>.npy), Frontier runs, "
    "results of `vllm bench serve`, AIPerf and GuideLLM, and Mooncake and Bailian traces"
)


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


def sources(path: Path, reader: ModuleType, sidecar: Path | None = None) -> list[Source]:
    """The reader's sources, whose runs also record where they came from."""

    def read(found: Source, stage: Stage) -> Run:
        run = found.read(stage)
        source = run.source or str(path.resolve())
        return replace(run, source=source, input_digest=run.input_digest or found.digest)

    if sidecar and reader is not frontier:
        raise InputError(path, "not a Frontier run, so --sidecar does not apply to it.")
    found = reader.sources(path, sidecar) if sidecar else reader.sources(path)
    return [replace(source, read=partial(read, source)) for source in found]
