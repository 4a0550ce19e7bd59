"""Load a job's model with transformers."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from transformers import AutoModelForCausalLM

from .job import Job


def load(job: Job) -> tuple[Any, dict[str, Any]]:
    """The model, and the settings that it was loaded with."""
    gpu = torch.cuda.is_available()
    settings = {
        "dtype": job.dtype or ("auto" if gpu else "float32"),
        "device_map": "auto" if gpu else None,
        # On a CPU the plain loop over experts is the fastest, and it can use oneDNN.
        "experts_implementation": None if gpu else "eager",
        "trust_remote_code": False,
        **job.engine_args,
    }
    model = AutoModelForCausalLM.from_pretrained(
        str(job.model), revision=job.hub_revision, **settings
    )
    return model, settings | {"model": job.model, "dtype": str(model.dtype).removeprefix("torch.")}


class OneDnn(TorchFunctionMode):
    """Sends a CPU's float32 linear layers to oneDNN. PyTorch gives them to MKL, which on AMD
    processors runs at half the speed.
    """

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if function is torch.nn.functional.linear and not kwargs and args[0].dtype == torch.float32:
            rows, weight, bias = args[0], args[1], args[2] if len(args) > 2 else None
            if rows.numel() >= 4 * rows.shape[-1]:  # Fewer rows wait on memory, not on arithmetic.
                return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
        return function(*args, **kwargs or {})


@contextmanager
def inference() -> Iterator[None]:
    x86_only = platform.machine() == "x86_64" and not torch.cuda.is_available()
    with torch.no_grad(), OneDnn() if x86_only else nullcontext():
        yield
