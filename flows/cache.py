"""The prefix-cache study."""

from pathlib import Path

from prefect import flow

from inferhouse.flows.steps import step
from inferhouse.tasks.attempt import attempt, land
from inferhouse.tasks.cache.job import describe, write_inputs
from inferhouse.tasks.cache.params import CacheParams
from inferhouse.tasks.process import run_engine
from inferhouse.warehouse.store import Warehouse


@flow
def cache(params: CacheParams, warehouse: Path | None = None) -> str:
    """Find a trace's prefix-cache hits at every capacity, and replay it on a server if asked.
    Returns the run's id.
    """
    store, job = Warehouse(warehouse), describe(params)
    with attempt(job, store) as folder:
        step(write_inputs, params, job, folder)
        step(run_engine, job, folder, params.engine_python)
        return step(land, folder, store)
