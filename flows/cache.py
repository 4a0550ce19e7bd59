"""The cache study."""

from pathlib import Path

from inferhouse.flows.study import conduct, study_flow
from inferhouse.tasks.cache import job
from inferhouse.tasks.cache.params import CacheParams


@study_flow
def cache(params: CacheParams, warehouse: Path | None = None) -> str:
    """Find a trace's prefix-cache hits at every capacity, and replay it on a server if asked."""
    return conduct(job, params, warehouse)
