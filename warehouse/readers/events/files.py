"""One log file, read from where the last import stopped."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from inferhouse.warehouse.errors import InputError
from inferhouse.warehouse.readers.events.lines import Block
from inferhouse.warehouse.readers.files import LONGEST_LINE, TOO_LONG, digest_of_next, open_bytes

BLOCK_BYTES = 2**23
EDGE_BYTES = 4096


@dataclass
class Segment:
    """A row of event_segments."""

    file: str
    start_byte: int = 0
    end_byte: int = 0
    digest: str = ""
    edges: str = ""
    lines: int = 0
    plans: int = 0
    restarts: int = 0
    last_step: int = -1

    def held_by(self, path: Path) -> bool:
        """Whether a file has these very bytes, at the cost of reading them."""
        with open_bytes(path) as file:
            file.seek(self.start_byte)
            return digest_of_next(file, self.end_byte - self.start_byte) == self.digest


def edges(path: Path, end: int) -> str:
    """A cheap sign that a file still starts with the bytes that were read."""
    with open_bytes(path) as file:
        head = file.read(min(end, EDGE_BYTES))
        file.seek(end - len(head))
        return hashlib.sha256(head + file.read(len(head))).hexdigest()[:16]


class LogFile:
    def __init__(self, path: Path, last: Segment) -> None:
        self.path, self.segment = path, replace(last, start_byte=last.end_byte)
        self.torn = False

    def has_more(self) -> bool:
        with open_bytes(self.path) as file:
            file.seek(self.segment.end_byte)
            return bool(file.read(1))

    def blocks(self) -> Iterator[Block]:
        segment, digest = self.segment, hashlib.sha256()
        with open_bytes(self.path) as file:
            file.seek(segment.end_byte)
            while not self.torn and (data := file.read(BLOCK_BYTES) + file.readline(LONGEST_LINE)):
                tail = data[data.rfind(b"\n") + 1 :]
                if (returns := b"}\r{" in tail) or len(tail) >= LONGEST_LINE:
                    line = segment.lines + data.count(b"\n") + 1
                    cause = "its lines end in CR alone. Save it with LF." if returns else TOO_LONG
                    raise InputError(f"{self.path}, line {line}", cause)
                if tail.strip() and not _complete(tail):
                    data, self.torn = data[: -len(tail)], True
                if data:
                    yield Block(self.path, data, segment.lines + 1)
                digest.update(data)
                segment.end_byte += len(data)
                segment.lines += int((np.frombuffer(data, np.uint8) == ord("\n")).sum())
        segment.digest, segment.edges = digest.hexdigest(), edges(self.path, segment.end_byte)

    def number(self, events: pa.Table) -> pa.Table:
        """Give plans their steps, and tell apart the processes that had one pid in turn."""
        segment = self.segment
        planned = events["request_count"].is_valid().to_numpy()
        steps = events["step"].fill_null(-1).to_numpy().copy()
        logged = np.flatnonzero(planned & (steps >= 0))
        restarted = np.zeros(len(events), np.int32)
        restarted[logged] = np.diff(steps[logged], prepend=segment.last_step) < 0
        process = restarted.cumsum(dtype=np.int32)
        lives = range(segment.restarts, segment.restarts + restarted.sum() + 1)
        names = [f"{segment.file}#{life + 1}" if life else segment.file for life in lives]
        segment.restarts = lives[-1]
        segment.last_step = int(steps[logged[-1]]) if len(logged) else segment.last_step
        steps = np.where(planned & (steps < 0), segment.plans + planned.cumsum() - 1, steps)
        segment.plans += int(planned.sum())
        events = events.drop_columns("step").append_column("step", pa.array(steps, mask=steps < 0))
        return events.append_column("process", pa.DictionaryArray.from_arrays(process, names))


def _complete(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False
