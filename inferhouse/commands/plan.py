"""Commands that turn a run into a decision."""

from typing import Annotated, Literal

from cyclopts import App, Parameter, validators

from inferhouse.commands.options import Document, RunRef
from inferhouse.commands.results import print_document
from inferhouse.warehouse.errors import InferhouseError
from inferhouse.warehouse.snapshot import Snapshot
from inferhouse.warehouse.store import Warehouse
from inferhouse.warehouse.tables.runs import Run

POSITIVE = Parameter(validator=validators.Number(gt=0))

app = App(name="plan")


@app.command
def cache(
    run: RunRef,
    /,
    *,
    model: str | None = None,
    kv_cache_dtype: Literal["auto", "fp8", "bfloat16", "float16", "float32"] = "auto",
    tensor_parallel: Annotated[int, POSITIVE] = 1,
    rule: Literal["vllm", "trace"] = "vllm",
    format: Document = "markdown",
) -> None:
    """Name the KV memory that reaches 80, 90 and 95% of the achievable hits.

    Args:
        model: A Hugging Face id, or a folder with a config.json. By default the run's model.
        kv_cache_dtype: auto is 16 bits, or FP8 where the checkpoint asks for it.
        tensor_parallel: GPUs that one replica is split over.
        rule: vllm counts whole blocks only, and trace partial ones too.
    """
    from inferhouse.tasks import models
    from inferhouse.tasks.cache import plan

    found, db = _open(run, "cache")
    if not (model := model or (found.model if found.revision else None)):
        raise InferhouseError("Give --model, whose config.json says how large a token's KV is.")
    layout = plan.layout(models.locate(model).config, kv_cache_dtype, tensor_parallel)
    print_document(plan.plan(db, layout, rule) | {"model": model}, plan.to_markdown, format)


@app.command
def speculation(run: RunRef, /, *, format: Document = "markdown") -> None:
    """Name the draft length to serve with at each batch size."""
    from inferhouse.tasks.speculation import plan

    print_document(plan.plan(*_open(run, "speculation")), plan.to_markdown, format)


def _open(reference: str, study: str) -> tuple[Run, Snapshot]:
    warehouse = Warehouse()
    run = warehouse.snapshot().find(reference)
    if (run.study, run.status) != (study, "completed"):
        raise InferhouseError(
            f"This plan needs a completed {study} run, and {run.run_id} is a {run.status} "
            f"{run.study} run."
        )
    return run, warehouse.snapshot(run.run_id)
