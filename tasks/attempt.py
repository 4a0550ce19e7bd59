"""A study's working folder, which lands as a run however the work in it ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from inferhouse.tasks.engine.job import Job, Result, now
from inferhouse.tasks.progress import status
from inferhouse.warehouse.errors import InferhouseError, RunFailedError
from inferhouse.warehouse.readers import job as job_reader
from inferhouse.warehouse.store import Warehouse


def land(folder: Path, warehouse: Warehouse) -> str:
    with status("Landing"):
        run, _ = warehouse.land(job_reader.sources(folder)[0])
        warehouse.tidy()
    return run.run_id


@contextmanager
def attempt(job: Job, warehouse: Warehouse) -> Iterator[Path]:
    """Lend a folder to work in. A failure there lands as a run, with its reason."""
    recover(warehouse)
    started_at = now()
    with warehouse.layout.staging() as folder:
        job.save(folder)
        try:
            yield folder
        except BaseException as error:
            job.save(folder)
            cancelled = not isinstance(error, Exception)
            reason = "It was stopped." if cancelled else _reason(error)
            run_id = _land_failed(folder, warehouse, reason, started_at, cancelled)
            if isinstance(error, InferhouseError | OSError):
                raise RunFailedError(run_id, reason) from error
            raise


def recover(warehouse: Warehouse) -> list[str]:
    """Clear away what killed processes left in staging, and record their studies as failed."""
    return [
        _land_failed(folder, warehouse, "Its process was killed. Run it again to resume.", now())
        for folder in warehouse.layout.abandoned()
        if (folder / Job.FILE).exists() and not _has_landed(folder, warehouse)
    ]


def _has_landed(folder: Path, warehouse: Warehouse) -> bool:
    if not (folder / Result.FILE).exists():
        return False
    run_id = job_reader.sources(folder)[0].run_id
    return bool(warehouse.snapshot(run_id).head(run_id))


def _land_failed(
    folder: Path, warehouse: Warehouse, reason: str, started_at: str, cancelled: bool = False
) -> str:
    result = Result.load(folder) if (folder / Result.FILE).exists() else Result()
    result.error, result.cancelled = reason, cancelled
    result.started_at, result.finished_at = started_at, now()
    result.save(folder)
    return land(folder, warehouse)


def _reason(error: BaseException) -> str:
    return str(error) if isinstance(error, InferhouseError) else f"{type(error).__name__}: {error}"
