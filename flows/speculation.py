"""The speculation study."""

from pathlib import Path

from inferhouse.flows.study import conduct, study_flow
from inferhouse.tasks.speculation import job
from inferhouse.tasks.speculation.params import SpeculationParams


@study_flow
def speculation(params: SpeculationParams, warehouse: Path | None = None) -> str:
    """Find which draft lengths are accepted, and which pay."""
    return conduct(job, params, warehouse)
