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
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from inferhouse.warehouse.duck import Relation
from inferhouse.warehouse.errors import InferhouseError

FORMAT = 1
COMMIT = re.compile(r"[0-9a-f]{12}(\.\d+)?")
STAGED = "staging/" + "[0-9a-f]" * 32
GRACE_S = 600
"""How long files outlive their replacement, so that no query loses one that it has listed."""
KEEP = ".keep"
"""A staging folder with this file holds an engine's work, and stays until that has landed."""


def commit_name(run_id: str, commits: int) -> str:
    return run_id if commits == 1 else f"{run_id}.{commits}"


def commit_number(name: str) -> int:
    return int(name.partition(".")[2] or 1)


def pattern(path: Path) -> str:
    """A path for DuckDB, which would read `[` and `*` in it as a glob."""
    return glob.escape(str(path))


def is_whole(parquet: Path) -> bool:
    """A quick test, which finds a file that is missing or cut short."""
    with suppress(OSError), parquet.open("rb") as file:
        file.seek(-4, os.SEEK_END)
        return file.read() == b"PAR1"
    return False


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
        for own in (self.runs, self.index, self.samples):
            if own.exists() and not marker.exists():
                raise InferhouseError(
                    f"{self.root} has {own.name}/ but no {marker.name}, so it is not a warehouse. "
                    "Give --warehouse a new or empty folder."
                )
        if not marker.exists():
            with self.staging() as staged:
                (staged / marker.name).write_text(json.dumps({"format": FORMAT}))
                sync(staged / marker.name)
                (staged / marker.name).replace(marker)
        try:
            found = int(json.loads(marker.read_bytes())["format"])
        except (ValueError, LookupError, TypeError) as error:
            raise InferhouseError(
                f"{marker} is damaged. Unless a newer release has used this warehouse, write "
                f'{{"format": {FORMAT}}} in it.'
            ) from error
        if found > FORMAT:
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

    def write(self, rows: Relation, target: Path) -> None:
        """One Parquet file, which appears whole."""
        target.parent.mkdir(parents=True, exist_ok=True)
        with self.staging() as staged:
            rows.write_parquet(str(draft := staged / target.name), compression="zstd")
            sync(draft)
            draft.replace(target)

    def abandoned(self) -> Iterator[Path]:
        """Each staging folder of a dead process. Unless kept, it goes as the caller moves on."""
        for folder in self.root.glob(STAGED):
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
                if not (folder / KEEP).exists():
                    shutil.rmtree(folder, ignore_errors=True)
                shutil.rmtree(folder.with_suffix(".spill"), ignore_errors=True)
                path.unlink(missing_ok=True)

    def raw(self, parts: list[str]) -> Path:
        """The job folder of a run with these parts."""
        return next(self.runs / part for part in parts if part.endswith("/raw"))

    def commits(self) -> list[str]:
        return list(filter(COMMIT.fullmatch, os.listdir(self.runs)))  # noqa: PTH208

    def heads(self, *run_ids: str) -> dict[str, str]:
        """The last commit of each of these runs, or of all."""
        names = [it for it in self.commits() if not run_ids or it.partition(".")[0] in run_ids]
        return {name.partition(".")[0]: name for name in sorted(names, key=commit_number)}

    def generations(self) -> list[Path]:
        return sorted(self.index.glob("[0-9]*"))
