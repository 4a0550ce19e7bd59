"""Sweep an inbox folder."""

from pathlib import Path

from prefect import flow

from inferhouse.tasks.operations.inbox import sweep
from inferhouse.warehouse.store import Warehouse


@flow
def inbox(
    folder: Path | None = None, settle_s: float = 30, warehouse: Path | None = None
) -> list[str]:
    """Land new and grown files that have been still for `settle_s`, and set bad ones aside.
    The folder is by default `inbox` in the warehouse.
    """
    store = Warehouse(warehouse)
    return sweep(folder or store.layout.root / "inbox", store, settle_s)
