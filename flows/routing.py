"""The routing study."""

from pathlib import Path

from prefect import flow

from inferhouse.flows.steps import step
from inferhouse.tasks.attempt import attempt, land
from inferhouse.tasks.process import run_engine
from inferhouse.tasks.routing.job import describe, write_inputs
from inferhouse.tasks.routing.params import RoutingParams
from inferhouse.warehouse.store import Warehouse


@flow
def routing(params: RoutingParams, warehouse: Path | None = None) -> str:
    """Count the tokens that each expert of each MoE layer receives. Returns the run's id."""
    store = Warehouse(warehouse)
    job = describe(params)
    with attempt(job, store) as folder:
        step(write_inputs, params, job, folder)
        step(run_engine, job, folder, params.engine_python)
        return step(land, folder, store)
