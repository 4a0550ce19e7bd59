"""The judge study."""

from pathlib import Path

from inferhouse.flows.study import conduct, study_flow
from inferhouse.tasks.judge import job
from inferhouse.tasks.judge.params import JudgeParams


@study_flow
def judge(params: JudgeParams, warehouse: Path | None = None) -> str:
    """Hold a judge's fast engines against a plain reference, and against labels."""
    return conduct(job, params, warehouse)
