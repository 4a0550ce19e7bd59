"""Commands that turn a run into a decision."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter, validators

from inferhouse.commands.options import Document, Phase, RunRef
from inferhouse.commands.results import print_document
from inferhouse.warehouse.duck import Row
from inferhouse.warehouse.errors import InferhouseError
from inferhouse.warehouse.snapshot import Snapshot
from inferhouse.warehouse.store import Warehouse
from inferhouse.warehouse.tables.runs import Run

POSITIVE = Parameter(validator=validators.Number(gt=0))

app = App(name="plan")


Weights = Annotated[
    list[str] | None,
    Parameter(
        help="CATEGORY=SHARE of the traffic to plan for; others are left out. Repeat for more."
    ),
]
Share = Annotated[float, Parameter(validator=validators.Number(gt=0, lte=1))]
Count = Annotated[int, POSITIVE]


@app.command
def precision(
    run: RunRef,
    /,
    *,
    bits: Annotated[list[float] | None, Parameter(consume_multiple=True)] = None,
    budget_gib: float | None = None,
    mean_bits: float | None = None,
    model: str | None = None,
    phase: Phase = None,
    weight: Weights = None,
    format: Document = "markdown",
) -> None:
    """Name the experts that keep high precision. It goes by decode counts, if there are any.

    Args:
        bits: The widths to choose among, scales included. By default 4 and 8.
        budget_gib: Memory for all routed experts' weights.
        mean_bits: The budget as bits a weight instead. By default a quarter of the way up.
        model: Whose config.json gives an expert's size. By default the run's model.
    """
    from inferhouse.tasks import models
    from inferhouse.tasks.routing.plans import precision, traffic

    found, db = _open(run, "routing")
    counts = traffic.load(db, phase or traffic.preferred_phase(db), _weights(weight))
    widths, size = bits or [4, 8], None
    if budget_gib is not None:
        if not (model := model or found.model):
            raise InferhouseError(
                "A budget in GiB needs --model, for an expert's size. Or give --mean-bits."
            )
        size = precision.expert_weights(models.locate(model).config)
        mean_bits = budget_gib * 2**33 / size / counts.whole.size
    elif mean_bits is None:
        mean_bits = (3 * min(widths) + max(widths)) / 4
    _show("Precision", precision.plan(counts, widths, mean_bits, size), format)


@app.command
def placement(
    run: RunRef,
    /,
    *,
    gpus: Count,
    slots: Count,
    nodes: Count = 1,
    groups: Count | None = None,
    phase: Phase = None,
    weight: Weights = None,
    to: Literal["sglang", "vllm"] | None = None,
    out: Path | None = None,
    format: Document = "markdown",
) -> None:
    """Give each expert its replicas and GPUs.

    Args:
        gpus: GPUs that share the experts.
        slots: Expert slots of one layer, over all GPUs.
        nodes: Keep each expert's replicas on one of this many nodes.
        groups: Also keep each of the router's expert groups on one node.
        to: The server to write --out for. By default vllm for an .npz, and sglang otherwise.
        out: Where to write the server's file.
    """
    from inferhouse.tasks.routing.plans import placement, traffic

    counts = traffic.load(_open(run, "routing")[1], phase, _weights(weight))
    plan = placement.plan(counts, gpus, slots, nodes, groups)
    if out:
        placement.write(plan, to or ("vllm" if out.suffix == ".npz" else "sglang"), out)
        print(f"Wrote {out}.", file=sys.stderr)
    _show("Placement", plan, format)


@app.command
def prune(
    run: RunRef, /, *, share: Share = 0.25, weight: Weights = None, format: Document = "markdown"
) -> None:
    """Rank experts by REAP saliency, from a run with --saliency.

    Args:
        share: How much of each layer to prune.
    """
    from inferhouse.tasks.routing.plans import prune

    _show("Pruning", prune.plan(_open(run, "routing")[1], share, _weights(weight)), format)


@app.command
def corpus(
    run: RunRef,
    /,
    *,
    tokens: Count = 40,
    share: Share = 1,
    out: Path | None = None,
    format: Document = "markdown",
) -> None:
    """Choose the fewest prompts that give every expert enough tokens.

    Args:
        tokens: What each reachable expert must get.
        share: How many of them must. The last hundredth costs the most.
        out: Where to write the prompts, as a corpus of token ids.
    """
    from inferhouse.tasks.routing.plans import corpus

    found, db = _open(run, "routing")
    plan = corpus.plan(db, tokens, share)
    if out:
        corpus.write(plan, db.layout.raw(found.parts), out)
        print(f"Wrote {out}.", file=sys.stderr)
    _show("Calibration corpus", plan, format)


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


def _show(title: str, plan: Row, format: str) -> None:
    from inferhouse.tasks.routing.plans.traffic import to_markdown

    print_document(plan, partial(to_markdown, title), format)


def _weights(given: list[str] | None) -> dict[str, float]:
    try:
        return {name: float(share) for name, _, share in (it.rpartition("=") for it in given or ())}
    except ValueError as error:
        raise InferhouseError(f"--weight takes CATEGORY=SHARE ({error}).") from error


def _open(reference: str, study: str) -> tuple[Run, Snapshot]:
    warehouse = Warehouse()
    run = warehouse.snapshot().find(reference)
    if (run.study, run.status) != (study, "completed"):
        raise InferhouseError(
            f"This plan needs a completed {study} run, and {run.run_id} is a {run.status} "
            f"{run.study} run."
        )
    return run, warehouse.snapshot(run.run_id)
