"""The speculation study."""

from pathlib import Path

from prefect import flow

from inferhouse.flows.steps import step
from inferhouse.tasks.attempt import attempt, land
from inferhouse.tasks.process import run_engine
from inferhouse.tasks.speculation.job import describe, write_inputs
from inferhouse.tasks.speculation.params import SpeculationParams
from inferhouse.warehouse.store import Warehouse


@flow
def speculation(params: SpeculationParams, warehouse: Path | None = None) -> str:
    """Find which draft lengths are accepted, and which pay. Returns the run's id."""
    store = Warehouse(warehouse)
    job = describe(params)
    with attempt(job, store) as folder:
        step(write_inputs, params, job, folder)
        step(run_engine, job, folder, params.engine_python)
        return step(land, folder, store)
