"""Tell what a path holds."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from duckdb import ConversionException, OutOfRangeException

from inferhouse.warehouse.errors import InputError
from inferhouse.warehouse.readers import (
    aiperf,
    counts,
    events,
    frontier,
    guidellm,
    job,
    responses,
    sglang,
    traces,
    vllm_bench,
)
from inferhouse.warehouse.stage import Stage
from inferhouse.warehouse.store import Source
from inferhouse.warehouse.tables.runs import Run

READERS = (job, counts, sglang, frontier, events, guidellm, vllm_bench, aiperf, responses, traces)
KNOWN = (
    "SGLang recordings, "
    "finished job folders, expert counts (.npz, or a folder of layer_<id>.npy), Frontier runs, "
    "P0 event logs, vLLM responses with speculation metrics, "
    "results of `vllm bench serve`, AIPerf and GuideLLM, and Mooncake and Bailian traces"
)
WRONG_KINDS = (
    *(TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RecursionError),
    *(ConversionException, OutOfRangeException),
)


def walk(path: Path, among_logs: bool = False) -> Iterator[tuple[Path, ModuleType | None]]:
    """Each run at or under a path with its reader, and each other file or link with None.
    A run's folder claims all that is beneath it, except that one of logs claims only logs.
    """
    if not path.exists():
        raise InputError(path, "no such file or folder.")
    reader = next((reader for reader in READERS if reader.recognises(path)), None)
    if (reader or not path.is_dir()) and not (among_logs and reader is events):
        yield path, reader
    if path.is_dir() and reader in (None, events):
        for child in sorted(path.glob("[!.]*")):
            if child.is_symlink() and not child.is_file():
                yield child, None
            else:
                yield from walk(child, among_logs or reader is events)


def sources(path: Path, reader: ModuleType, **options: Any) -> list[Source]:
    """The reader's sources, whose runs also record where they came from.
    A reader gets the options that it names.
    """

    def read(found: Source, stage: Stage) -> Run:
        with _laid_out(path):
            run = found.read(stage)
        source = run.source or str(path.resolve())
        return replace(run, source=source, input_digest=run.input_digest or found.digest)

    named = inspect.signature(reader.sources).parameters
    if options.get("sidecar") and "sidecar" not in named:
        raise InputError(path, "not a Frontier run, so --sidecar does not apply to it.")
    with _laid_out(path):
        found = reader.sources(path, **{key: options[key] for key in options if key in named})
    return [replace(source, read=partial(read, source)) for source in found]


@contextmanager
def _laid_out(path: Path) -> Iterator[None]:
    """Readers check the figures that they count. Any other value of a wrong kind ends here."""
    try:
        yield
    except WRONG_KINDS as error:
        cause = f"a value is not what its format holds there ({type(error).__name__}: {error})."
        raise InputError(path, cause[:500]) from error
