"""Reading that every format shares."""

import gzip
import hashlib
import json
import zlib
from collections.abc import Iterator
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from typing import Any

from inferhouse.warehouse.errors import InputError

LONGEST_LINE = 16 * 2**20


def digest(*paths: Path) -> str:
    """SHA-256 of one file, or of the digests of several."""
    digests = []
    for path in paths:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digests[0] if len(paths) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()


def open_bytes(path: Path) -> BufferedIOBase:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object of a JSON Lines file, with its line number, and its keys in lower case."""
    with open_bytes(path) as file:
        try:
            for number, line in enumerate(iter(partial(file.readline, LONGEST_LINE + 1), b""), 1):
                if line.strip(b"\xef\xbb\xbf \t\r\n"):
                    yield number, _object(line, f"{path}, line {number}")
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(path, f"damaged gzip data ({error}).") from error


def _object(line: bytes, place: str) -> dict[str, Any]:
    if len(line) > LONGEST_LINE:
        raise InputError(place, f"longer than the limit of {LONGEST_LINE // 2**20} MiB.")
    try:
        value = json.loads(line.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(place, "not UTF-8 text. Save the file as UTF-8.") from error
    except RecursionError as error:
        raise InputError(place, "nested too deeply.") from error
    except ValueError as error:
        cause = str(error).replace("line 1 ", "")
        raise InputError(place, f"not JSON ({cause}). Each line must hold one object.") from error
    if not isinstance(value, dict):
        raise InputError(place, "each line must hold one JSON object.")
    return {key.strip().lower(): item for key, item in value.items()}
