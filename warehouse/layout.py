"""The warehouse folder, and the one atomic step by which anything enters it.

format.json             the format version
runs/<id>/              a run's first commit: run.parquet, a file for each table, raw/
runs/<id>.<n>/          later commits; the last one's run.parquet lists the parts that count
index/<generation>/     the small tables of all runs in one file each; can be rebuilt
samples/<day>/          readings of live servers
staging/<uuid>/         work in progress, which no reader looks at
warehouse.duckdb        views over runs/, for any DuckDB client
"""

import fcntl
import glob
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from inferhouse.warehouse.errors import InferhouseError

FORMAT = 1
GRACE_S = 600
"""How long files outlive their replacement, so that no query loses one that it has listed."""


def commit_name(run_id: str, commits: int) -> str:
    return run_id if commits == 1 else f"{run_id}.{commits}"


def pattern(path: Path) -> str:
    """A path for DuckDB, which would read `[` and `*` in it as a glob."""
    return glob.escape(str(path))


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(staged: Path, target: Path) -> bool:
    """Make a staged folder durable and give it its name. False if another writer took the name."""
    for path in [*staged.rglob("*"), staged]:
        sync(path)
    try:
        staged.rename(target)
    except OSError:
        if target.exists():
            return False
        raise
    sync(target.parent)
    return True


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def runs(self) -> Path:
        return self.root / "runs"

    @property
    def index(self) -> Path:
        return self.root / "index"

    @property
    def samples(self) -> Path:
        return self.root / "samples"

    @property
    def catalog(self) -> Path:
        return self.root / "warehouse.duckdb"

    def prepare(self) -> None:
        """Create the warehouse if it is new, and refuse a folder that is something else."""
        marker = self.root / "format.json"
        if self.runs.exists() and not marker.exists():
            raise InferhouseError(
                f"{self.root} has a runs folder but no {marker.name}, so it is not a warehouse. "
                "Give --warehouse a new or empty folder."
            )
        if not marker.exists():
            with self.staging() as staged:
                (staged / marker.name).write_text(json.dumps({"format": FORMAT}))
                sync(staged / marker.name)
                (staged / marker.name).replace(marker)
        if (found := json.loads(marker.read_bytes())["format"]) > FORMAT:
            raise InferhouseError(
                f"{self.root} is a warehouse of format {found}, and this release reads up to "
                f"{FORMAT}. Upgrade inferhouse."
            )
        self.runs.mkdir(exist_ok=True)

    @contextmanager
    def staging(self) -> Iterator[Path]:
        folder = self.root / "staging" / uuid.uuid4().hex
        folder.parent.mkdir(parents=True, exist_ok=True)
        with self._holding(folder):
            folder.mkdir()
            yield folder

    def abandoned(self) -> Iterator[Path]:
        """Each staging folder whose process has died. It is removed once the caller moves on."""
        for folder in (self.root / "staging").glob("[0-9a-f]" * 32):
            with suppress(BlockingIOError), self._holding(folder):
                yield folder

    @contextmanager
    def _holding(self, folder: Path) -> Iterator[None]:
        """The lock lasts exactly as long as its process."""
        with (path := folder.with_suffix(".lock")).open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                yield
            finally:
                for leftover in (folder, folder.with_suffix(".spill")):
                    shutil.rmtree(leftover, ignore_errors=True)
                path.unlink(missing_ok=True)

    def raw(self, parts: list[str]) -> Path:
        """The job folder of a run with these parts."""
        return next(self.runs / part for part in parts if part.endswith("/raw"))

    def commits(self) -> list[str]:
        return [name for name in os.listdir(self.runs) if name[0] != "."]  # noqa: PTH208

    def heads(self, *run_ids: str) -> dict[str, str]:
        """The last commit of each of these runs, or of all."""
        last: dict[str, int] = {}
        for name in self.commits():
            run_id, _, number = name.partition(".")
            if not run_ids or run_id in run_ids:
                last[run_id] = max(last.get(run_id, 0), int(number or 1))
        return {run_id: commit_name(run_id, commits) for run_id, commits in last.items()}

    def generations(self) -> list[Path]:
        return sorted(self.index.glob("[0-9]*"))
