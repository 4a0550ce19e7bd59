"""Read a live vLLM server's counters."""

from datetime import UTC, datetime
from http.client import HTTPException
from urllib.parse import urlsplit
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

from inferhouse.warehouse.duck import Row
from inferhouse.warehouse.errors import InputError
from inferhouse.warehouse.tables.operations import COUNTERS

LARGEST_PAGE = 2**25
COLUMNS = {metric: column for column, metric in COUNTERS.items()}
COLUMNS["vllm:generation_tokens_created"] = "started_s"


def sample(address: str) -> list[Row]:
    """A row of server_samples for each of the server's engines."""
    server = address.rstrip("/").removesuffix("/metrics").removesuffix("/v1")
    if (url := urlsplit(server)).scheme not in ("http", "https") or url.username:
        raise InputError(url.hostname or server, "give a plain http(s) address, with no user.")
    try:
        with urlopen(f"{server}/metrics", timeout=10) as response:
            page = response.read(LARGEST_PAGE).decode()
        found = [it for family in text_string_to_metric_families(page) for it in family.samples]
    except (OSError, HTTPException, ValueError) as error:
        raise InputError(f"{server}/metrics", f"it could not be read ({error}).") from error
    rows: dict[tuple[str | None, ...], Row] = {}
    for it in found:
        if it.name in COLUMNS:
            who = {"model": it.labels.get("model_name"), "engine_index": it.labels.get("engine")}
            row = rows.setdefault(tuple(who.values()), dict.fromkeys(COLUMNS.values()) | who)
            row[COLUMNS[it.name]] = (row[COLUMNS[it.name]] or 0) + it.value
    if not rows:
        raise InputError(f"{server}/metrics", "it has none of vLLM's counters.")
    reading = {"server": server, "sampled_at": datetime.now(UTC)}
    return [row | reading for row in rows.values()]
