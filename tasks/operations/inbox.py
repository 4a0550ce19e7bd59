"""Land what turns up in a folder."""

import json
import time
from pathlib import Path
from types import ModuleType

from filelock import FileLock

from inferhouse.tasks.engine.job import Job, Result, whole
from inferhouse.warehouse.errors import InputError
from inferhouse.warehouse.readers import discover, events
from inferhouse.warehouse.readers.files import digest_of, digest_of_next
from inferhouse.warehouse.store import Warehouse

SET_ASIDE = "set-aside"
UNFINISHED = (".part", ".tmp", ".crdownload")


def sweep(inbox: Path, warehouse: Warehouse, settle_s: float) -> list[str]:
    """Returns the runs that landed or grew. Files stay where they are, unless they are bad."""
    inbox.mkdir(parents=True, exist_ok=True)
    with FileLock(inbox / ".lock"):
        notes = inbox / ".landed.json"
        seen = json.loads(notes.read_text()) if notes.exists() else {}
        landed = []
        for entry in sorted(inbox.iterdir()):
            if entry.name.startswith(".") or entry.name == SET_ASIDE or entry.suffix in UNFINISHED:
                continue
            for place, reader in discover.walk(entry) if entry.exists() else ():
                key = str(place.relative_to(inbox))
                state, age = _state(place)
                before = seen.get(key, {"state": None, "runs": []})
                # Event logs never settle, and their reader leaves a half-written line for later.
                waiting = (age < settle_s and reader is not events) or _unrun_job(place)
                if waiting or state == before["state"] or not (reader or place == entry):
                    continue
                files = [] if reader in (None, events) else _files(place)
                try:
                    runs = _land(place, reader, warehouse)
                except Exception as error:
                    if isinstance(error, OSError):  # The fault is the machine's, not the file's.
                        raise
                    _set_aside(place, inbox / SET_ASIDE / key, str(error))
                    continue
                landed += runs
                seen[key] = {"state": state, "runs": runs, "files": files}
                gone = set(before["runs"]).difference(*(it["runs"] for it in seen.values()))
                earlier = before.get("files")
                if gone and earlier and all(_starts_as(place, *it) for it in earlier):
                    _delete_outgrown(gone, place, warehouse)
                with whole(notes) as draft:
                    draft.write_text(json.dumps(seen))
    warehouse.tidy()
    return landed


def _state(place: Path) -> tuple[str, float]:
    """A digest of its files' sizes and times, and the seconds since one changed."""
    stats = [path.stat() for path in [place, *sorted(place.rglob("*"))] if path.exists()]
    age = time.time() - max((stat.st_ctime for stat in stats), default=time.time())
    return digest_of([(stat.st_size, stat.st_mtime_ns) for stat in stats]), age


def _files(place: Path) -> list[tuple[str, int, str]]:
    """Each file's path within it, its size and its digest."""
    sizes = {path: path.stat().st_size for path in [place, *place.rglob("*")] if path.is_file()}
    return [(str(it.relative_to(place)), size, _digest(it, size)) for it, size in sizes.items()]


def _starts_as(place: Path, name: str, size: int, digest: str) -> bool:
    return (place / name).is_file() and _digest(place / name, size) == digest


def _digest(path: Path, size: int) -> str:
    with path.open("rb") as file:
        return digest_of_next(file, size)


def _delete_outgrown(run_ids: set[str], place: Path, warehouse: Warehouse) -> None:
    """A newer run has all that they had, unless they came from elsewhere or were labelled."""
    for run_id in run_ids:
        if not (run := warehouse.snapshot(run_id).head(run_id)) or run.commits > 1 or run.tags:
            continue
        if Path(run.source or "").is_relative_to(place.resolve()):
            warehouse.delete(run)


def _unrun_job(place: Path) -> bool:
    return (place / Job.FILE).exists() and not (place / Result.FILE).exists()


def _land(place: Path, reader: ModuleType | None, warehouse: Warehouse) -> list[str]:
    if not reader:
        raise InputError(place, f"not a format that import reads: {discover.KNOWN}.")
    sources = discover.sources(place, reader, warehouse=warehouse)
    return [warehouse.land(source)[0].run_id for source in sources]


def _set_aside(place: Path, target: Path, reason: str) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.exists():
        target = target.with_name(f"{time.time_ns()}-{target.name}")
    target.with_name(f"{target.name}.reason.txt").write_text(reason + "\n")
    place.rename(target)
