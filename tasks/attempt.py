"""A study's working folder, which lands as a run however the work in it ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from prefect.runtime import flow_run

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
    """Lend a folder to work in. A failure there lands as a failed run, with its reason."""
    job.provenance["prefect_run_id"] = flow_run.id
    result = Result()
    with warehouse.layout.staging() as folder:
        try:
            yield folder
        except BaseException as error:
            if (folder / Result.FILE).exists():
                result = Result.load(folder)
            result.error, result.finished_at = _reason(error), now()
            job.save(folder)
            result.save(folder)
            run_id = land(folder, warehouse)
            if isinstance(error, InferhouseError | OSError):
                raise RunFailedError(run_id, result.error) from error
            raise


def _reason(error: BaseException) -> str:
    if not isinstance(error, Exception):
        return "It was interrupted."
    return str(error) if isinstance(error, InferhouseError) else f"{type(error).__name__}: {error}"
