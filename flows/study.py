"""The course that every study's flow takes."""

from pathlib import Path
from types import ModuleType
from typing import Any

from prefect import flow
from prefect.runtime import deployment, flow_run
from prefect.settings import get_current_settings

from inferhouse.flows import notices, queues, spread
from inferhouse.flows.steps import step
from inferhouse.tasks import running
from inferhouse.tasks.attempt import attempt, land, recover
from inferhouse.tasks.engine.job import now
from inferhouse.tasks.jobs import pack
from inferhouse.tasks.params import EngineParams, ShardedParams
from inferhouse.tasks.reuse import take_over
from inferhouse.warehouse.store import Warehouse

RETRIES = 2


def _record_crash(_flow: Any, run: Any, _state: Any) -> None:
    """Runs in the worker, after the flow's own process was killed."""
    folder = run.parameters.get("warehouse")
    recover(Warehouse(folder and Path(folder)))


study_flow = flow(on_crashed=[_record_crash], on_cancellation=[_record_crash])


def conduct(study: ModuleType, params: EngineParams, folder_of_warehouse: Path | None) -> str:
    """Returns the run's id. `study` has `describe` and `write_inputs`."""
    if other := queues.hand_over(params):
        return other
    queues.end_with_worker()
    warehouse, started_at = Warehouse(folder_of_warehouse), now()
    job, settings = study.describe(params), get_current_settings()
    job.provenance |= {
        "name": params.name or deployment.name,
        "prefect_run_id": flow_run.id,
        "prefect_url": flow_run.ui_url if settings.api.url and settings.server.ui.enabled else None,
    }
    with attempt(job, warehouse) as folder:
        step(study.write_inputs, params, job, folder)
        pack(job, folder)
        step(take_over, job, folder, params, warehouse)
        job.save(folder)
        if isinstance(params, ShardedParams) and params.ray:
            spread.over_ray(job, folder, params)
        enough = study.has_enough if job.settings.get("tolerance") else None
        with notices.progress() as tell:
            whole = step(running.run_engine, job, folder, params, tell, enough, retries=RETRIES)
        running.conclude(job, folder, started_at, whole)
        run_id = step(land, folder, warehouse)
    run = warehouse.snapshot(run_id).find(run_id)
    notices.attach_report(warehouse, run)
    if deployment.id:
        step(notices.check, warehouse, run)
    return run_id
