"""The routing study."""

from pathlib import Path

from inferhouse.flows.study import conduct, study_flow
from inferhouse.tasks.routing import job
from inferhouse.tasks.routing.params import RoutingParams


@study_flow
def routing(params: RoutingParams, warehouse: Path | None = None) -> str:
    """Count the tokens that each expert of each MoE layer receives."""
    return conduct(job, params, warehouse)
