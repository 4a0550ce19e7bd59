"""The judge study."""

from pathlib import Path

from prefect import flow

from inferhouse.flows.steps import step
from inferhouse.tasks.attempt import attempt, land
from inferhouse.tasks.judge.job import describe, write_inputs
from inferhouse.tasks.judge.params import JudgeParams
from inferhouse.tasks.process import run_engine
from inferhouse.warehouse.store import Warehouse


@flow
def judge(params: JudgeParams, warehouse: Path | None = None) -> str:
    """Hold fast engines against a plain reference, and against labels. Returns the run's id."""
    store = Warehouse(warehouse)
    job = describe(params)
    with attempt(job, store) as folder:
        step(write_inputs, params, job, folder)
        step(run_engine, job, folder, params.engine_python)
        return step(land, folder, store)
