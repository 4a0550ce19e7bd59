"""Commands that run inferhouse unattended."""

import asyncio
import os
import socket
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from cyclopts.types import ExistingFile, PositiveFloat
from filelock import FileLock, Timeout

from inferhouse.tasks.operations.services import answers, services
from inferhouse.tasks.progress import say
from inferhouse.warehouse.duck import Row
from inferhouse.warehouse.errors import InferhouseError
from inferhouse.warehouse.store import Warehouse

WORKING = {
    "PREFECT_WORKER_QUERY_SECONDS": "2",
    "PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "30",
    "PREFECT_SERVER_EPHEMERAL_ENABLED": "false",
}
SERVING = {
    "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "10",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    # Otherwise limits leak when the server restarts.
    "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": (
        "prefect.server.concurrency.lease_storage.filesystem"
    ),
}


def up(
    *,
    config: ExistingFile | None = None,
    inbox: Path | None = None,
    sample: list[str] | None = None,
    keep_days: PositiveFloat | None = None,
    webhook: Annotated[str | None, Parameter(env_var="INFERHOUSE_WEBHOOK")] = None,
    port: int = 4200,
    dashboard_port: int = 8501,
) -> None:
    """Ctrl-C stops all of it.

    Args:
        config: A prefect.yaml with your own deployments and schedules.
        inbox: The folder to sweep for results. By default `inbox` in the warehouse.
        sample: A vLLM server of yours, to sample each minute. Repeat for more.
        keep_days: Delete runs and samples older than this, baselines aside. By default none.
        webhook: A URL to post regressions and failures to.
        port: The Prefect server's port, where PREFECT_API_URL names none.
        dashboard_port: The dashboard's port.
    """
    root = _share_warehouse()
    own = not (url := _configured_server())
    if own:
        url = os.environ["PREFECT_API_URL"] = f"http://127.0.0.1:{port}/api"
        # By default any web page that you visit could call the server, and so run commands.
        os.environ["PREFECT_SERVER_CORS_ALLOWED_ORIGINS"] = (
            f"http://127.0.0.1:{port},http://localhost:{port}"
        )
        os.environ.update(SERVING | os.environ)
    dashboard = os.environ["INFERHOUSE_DASHBOARD_URL"] = f"http://127.0.0.1:{dashboard_port}"

    from prefect.settings import PREFECT_API_URL, temporary_settings

    from inferhouse.flows import deployments

    (swept := (inbox or root / "inbox").expanduser().absolute()).mkdir(parents=True, exist_ok=True)
    chores: dict[str, Row] = {
        "inbox": {"parameters": {"folder": inbox and str(swept)}},
        "maintenance": {"parameters": {"keep_days": keep_days}},
        "sample": {
            "parameters": {"servers": sample or []},
            "schedules": [{"interval": 60}] if sample else [],
        },
    }
    wanted = deployments.gather(config, chores)
    try:
        running = FileLock(root / "logs" / f"{socket.gethostname()}.lock").acquire(blocking=False)
    except Timeout:
        say("inferhouse is already up on this machine. To change its options, stop it first.")
        return
    with running, services(root / "logs") as group, temporary_settings({PREFECT_API_URL: url}):
        if own and not answers(f"{url}/health"):
            say("Starting Prefect.", "dim")
            server = "prefect", "server", "start", "--host=127.0.0.1", f"--port={port}"
            group.start("server", *server, ready_url=f"{url}/health")
        _reach_server()
        changed = deployments.apply(wanted, webhook, config)
        say(f"Applied {len(wanted)} deployments." if changed else "The deployments are unchanged.")
        group.start("worker", "inferhouse", "worker", "--every-queue")
        page = "inferhouse", "dashboard", f"--port={dashboard_port}"
        group.start("dashboard", *page, ready_url=f"{dashboard}/_stcore/health")
        say(f"Dashboard: {dashboard}\nPrefect:   PREFECT_API_URL={url}")
        say(f"Inbox:     {swept}\nLogs:      {group.logs}")
        while True:
            group.pause()


def worker(
    *,
    every_queue: Annotated[
        bool, Parameter(help="On a machine without a GPU, serve the gpu pool too.")
    ] = False,
) -> None:
    _share_warehouse()
    if not _configured_server():
        raise InferhouseError("Set PREFECT_API_URL to the server that `inferhouse up` uses.")
    from inferhouse.flows.worker import serve

    _reach_server()
    asyncio.run(serve(every_queue))


def _share_warehouse() -> Path:
    """Runs inherit this process's environment."""
    root = Warehouse().layout.root
    os.environ.update(WORKING | os.environ | {"INFERHOUSE_WAREHOUSE": str(root)})
    return root


def _configured_server() -> str | None:
    from prefect.settings import get_current_settings

    return get_current_settings().api.url


def _reach_server() -> None:
    from prefect.client.orchestration import get_client

    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise InferhouseError(
                f"The Prefect server at {client.api_url} does not answer ({error})."
            )
