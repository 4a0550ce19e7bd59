"""Turn a corpus into a routing job."""

from pathlib import Path

from inferhouse.tasks.engine.job import SHARD_PROMPTS, Job
from inferhouse.tasks.jobs import default_engine, new_job, pin_model
from inferhouse.tasks.routing.params import RoutingParams
from inferhouse.tasks.shards import write_prompts
from inferhouse.warehouse.errors import InferhouseError
from inferhouse.warehouse.readers.files import digest

BUILT_IN_CORPUS = Path(__file__).with_name("corpus.jsonl")


def describe(params: RoutingParams) -> Job:
    return new_job("routing", params, params.model, params.engine or default_engine())


def write_inputs(params: RoutingParams, job: Job, folder: Path) -> None:
    """Tokenise the corpus into shards, and describe them in `job`."""
    corpus = params.corpus or BUILT_IN_CORPUS
    job.provenance["input_digest"] = digest(corpus)
    model = pin_model(job)
    if not model.experts:
        raise InferhouseError(
            f"{params.model} is a dense model: its config.json names no experts, so there is no "
            "routing to count. Choose a mixture-of-experts model."
        )
    size = params.shard_size or (SHARD_PROMPTS if job.engine == "vllm" else 16)
    job.settings = {"experts": model.experts, "shard_size": size}
    write_prompts(
        corpus,
        model,
        job,
        folder,
        most_tokens=params.max_prompt_tokens,
        new_tokens=params.max_new_tokens,
        shard_prompts=size,
    )
