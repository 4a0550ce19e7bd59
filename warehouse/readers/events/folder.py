"""A folder of logs is one run. Each import adds the bytes that are new."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import pyarrow as pa

from inferhouse.warehouse import duck
from inferhouse.warehouse.errors import InputError
from inferhouse.warehouse.readers.events import lines, rollups
from inferhouse.warehouse.readers.events.files import LogFile, Segment, edges
from inferhouse.warehouse.readers.files import digest_of, start_of
from inferhouse.warehouse.stage import Stage
from inferhouse.warehouse.store import Source, Warehouse
from inferhouse.warehouse.tables import speculation as tables
from inferhouse.warehouse.tables.runs import Run

LOG_NAME = re.compile(r".*-pid\d+\.jsonl(\.gz)?", re.I)
THREADS = 2


def recognises(path: Path) -> bool:
    return any(map(_is_log, path.iterdir() if path.is_dir() else [path]))


def sources(path: Path, warehouse: Warehouse, keep_corrupt: bool = False) -> list[Source]:
    logs = _logs(path)
    run_id, landed = _earlier(path, logs, warehouse)
    last = {segment.file: segment for segment in landed}
    grown = any(
        LogFile(log, last.get(name, Segment(name))).has_more()
        or (name in last and last[name].edges != edges(log, last[name].end_byte))
        for name, log in logs.items()
    )
    starts = {name: start_of(log)[:256].hex() for name, log in logs.items()}
    digest = run_id or digest_of([str(path.resolve()), starts])
    return [Source(digest, partial(_read, path, keep_corrupt), grown)]


def land(path: Path, stage: Stage, keep_corrupt: bool = False) -> list[str]:
    """Add the logs' new lines to a run, roll it up again, and return its warnings.
    Where the stage has a table `prompts`, request keys are its prompt ids.
    """
    stage.extend(tables.EVENT_SEGMENTS)
    query = "SELECT * EXCLUDE (run_id, _part) FROM event_segments ORDER BY end_byte"
    last = {row["file"]: Segment(**row) for row in duck.rows(stage.db.execute(query))}
    files = [LogFile(log, last.get(name, Segment(name))) for name, log in _logs(path).items()]
    for file in files:
        if file.segment.edges not in ("", edges(file.path, file.segment.end_byte)):
            cause = "lines that have landed have changed. --replace reads the folder anew."
            raise InputError(file.path, cause)

    stage.write_chunks(tables.EVENTS, _events(files, keep_corrupt), "snappy")
    if read := [vars(it.segment) for it in files if it.segment.end_byte > it.segment.start_byte]:
        stage.write_rows(tables.EVENT_SEGMENTS, read)
    torn = [
        f"{file.segment.file}, line {file.segment.lines + 1} is half written, and left for a later "
        "import."
        for file in files
        if file.torn
    ]
    return torn + rollups.write(stage)


def _read(path: Path, keep_corrupt: bool, stage: Stage) -> Run:
    warnings = land(path, stage, keep_corrupt)
    held = stage.db.execute("SELECT file, start_byte, digest FROM event_segments ORDER BY ALL")
    return Run("speculation", warnings=warnings, input_digest=digest_of(held.fetchall()))


def _events(files: list[LogFile], keep_corrupt: bool) -> Iterator[pa.Table]:
    """Blocks are parsed a few ahead, while the last is written."""

    def parse(block: lines.Block) -> pa.Table:
        with db.cursor() as cursor:
            return lines.parse(cursor, block, keep_corrupt)

    ahead: deque[tuple[LogFile, Future[pa.Table]]] = deque()
    with duck.connect(threads=1) as db, ThreadPoolExecutor(THREADS) as pool:
        for file in files:
            for block in file.blocks():
                ahead.append((file, pool.submit(parse, block)))
                if len(ahead) > THREADS:
                    owner, parsed = ahead.popleft()
                    yield owner.number(parsed.result())
        for owner, parsed in ahead:
            yield owner.number(parsed.result())


def _is_log(path: Path) -> bool:
    if path.name.startswith(".") or not re.search(r"\.jsonl(\.gz)?$", path.name, re.I):
        return False
    start = start_of(path)
    named = bool(LOG_NAME.fullmatch(path.name))
    return named or (b'"schema_version"' in start and b'"monotonic_s"' in start)


def _logs(path: Path) -> dict[str, Path]:
    folder, found = (path, sorted(path.rglob("*"))) if path.is_dir() else (path.parent, [path])
    logs: dict[str, Path] = {}
    for log in filter(_is_log, found):
        name = str(log.relative_to(folder)).removesuffix(".gz")
        if (plain := logs.setdefault(name, log)) is log:
            continue
        # A plain log and its gzipped namesake: it was rotated, or one is a copy of the other.
        starts = start_of(plain), start_of(log)
        if not max(starts).startswith(min(starts)):
            logs |= {name: log, f"{name} (anew)": plain}
        else:
            with suppress(InputError):  # gzip may still be writing it.
                if LogFile(log, Segment(name, end_byte=plain.stat().st_size)).has_more():
                    logs[name] = log
    return logs


def _earlier(path: Path, logs: dict[str, Path], warehouse: Warehouse) -> tuple[str, list[Segment]]:
    """The run that these logs continue: that of this folder if a file of it is still here, or one
    all of whose bytes are here.
    """
    runs: dict[tuple[bool, str], list[Segment]] = defaultdict(list)
    for row in warehouse.snapshot().rows(
        "SELECT source = $path AS here, segment.* FROM event_segments AS segment "
        "JOIN runs USING (run_id) WHERE engine IS NULL "
        "ORDER BY here DESC, landed_at DESC, end_byte",
        path=str(path.resolve()),
    ):
        runs[row.pop("here"), row.pop("run_id")].append(Segment(**row))
    for (here, run_id), segments in runs.items():
        kept = [
            it.file in logs and it.edges == edges(logs[it.file], it.end_byte) for it in segments
        ]
        if (here and any(kept)) or (
            all(kept) and all(it.held_by(logs[it.file]) for it in segments)
        ):
            return run_id, segments
    return "", []
