"""Load a job's model with transformers."""

from typing import Any

import torch
from transformers import AutoModelForCausalLM

from .job import Job


def load(job: Job) -> tuple[Any, dict[str, Any]]:
    """The model, and the settings that it was loaded with."""
    gpu = torch.cuda.is_available()
    settings = {
        "dtype": job.dtype or ("auto" if gpu else "float32"),
        "device_map": "auto" if gpu else None,
        "trust_remote_code": False,
        **job.engine_args,
    }
    model = AutoModelForCausalLM.from_pretrained(job.model, revision=job.hub_revision, **settings)
    return model, settings | {"model": job.model, "dtype": str(model.dtype).removeprefix("torch.")}
