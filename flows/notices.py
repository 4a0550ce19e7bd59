"""What a study tells Prefect: its progress, its report, and a regression."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from httpx import HTTPError
from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    update_progress_artifact,
)
from prefect.events import emit_event
from prefect.runtime import flow_run

from inferhouse.warehouse import checks, reports
from inferhouse.warehouse.store import Warehouse
from inferhouse.warehouse.tables.operations import REGRESSIONS
from inferhouse.warehouse.tables.runs import Run

REGRESSED = "inferhouse.run.regressed"
UPDATE_EVERY_S = 10
LONGEST_ARTIFACT = 200_000


@contextmanager
def progress() -> Iterator[Callable[[float], None]]:
    artifact: Any = create_progress_artifact(0, description="Engine work")
    updated = time.monotonic()

    def tell(share: float) -> None:
        nonlocal updated
        if time.monotonic() - updated > UPDATE_EVERY_S:
            updated = time.monotonic()
            with suppress(HTTPError):  # Hours of work must not fail for a progress bar.
                update_progress_artifact(artifact, 100 * share)

    yield tell
    with suppress(HTTPError):
        update_progress_artifact(artifact, 100)


def attach_report(warehouse: Warehouse, run: Run) -> None:
    report = reports.to_markdown(reports.build(warehouse, run))[:LONGEST_ARTIFACT]
    where = os.environ.get("INFERHOUSE_DASHBOARD_URL")
    link = f"[Open it in the dashboard]({where}/{run.study}?run={run.run_id})\n\n" if where else ""
    create_markdown_artifact(link + report, f"{run.study}-report", f"inferhouse run {run.run_id}")


def check(warehouse: Warehouse, run: Run) -> None:
    found = checks.check(warehouse, run, checks.baseline_of(warehouse, run))
    if failed := [verdict for verdict in found["verdicts"] if not verdict.pop("passed")]:
        warehouse.amend(run, REGRESSIONS, failed)
        emit_event(
            REGRESSED,
            {"prefect.resource.id": f"inferhouse.run.{run.run_id}"},
            payload={
                "text": found["headline"],
                "run_id": run.run_id,
                "regressions": failed,
                "flow_run_id": flow_run.id,
            },
        )
