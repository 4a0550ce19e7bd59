"""Sample live servers."""

from pathlib import Path

from prefect import flow, get_run_logger

from inferhouse.tasks.operations import sampling
from inferhouse.warehouse import samples
from inferhouse.warehouse.errors import InputError
from inferhouse.warehouse.store import Warehouse


@flow
def sample(servers: list[str], warehouse: Path | None = None) -> int:
    """Read the /metrics page of each vLLM server. One that is down is passed over."""
    rows = []
    for server in servers:
        try:
            rows += sampling.sample(server)
        except InputError as error:
            get_run_logger().warning("%s", error)
    if rows:
        samples.append(Warehouse(warehouse).layout, rows)
    return len(rows)
