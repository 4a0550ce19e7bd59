"""Turn a corpus into a routing job."""

import json
from itertools import islice
from pathlib import Path

import numpy as np

from inferhouse.tasks import prompts
from inferhouse.tasks.engine.job import SHARD_PROMPTS, Job, input_path
from inferhouse.tasks.jobs import default_engine, new_job, pin_model, token_limit
from inferhouse.tasks.progress import status
from inferhouse.tasks.routing.params import RoutingParams
from inferhouse.warehouse.errors import InferhouseError
from inferhouse.warehouse.readers.files import digest
from inferhouse.warehouse.readers.routing_job import PROMPTS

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
    limit = min(params.max_prompt_tokens, token_limit(job, model, params.max_new_tokens))
    stream, longest = enumerate(prompts.read(corpus, model)), 0
    (folder / "inputs").mkdir()
    with status("Tokenising") as show, (folder / PROMPTS).open("w") as listing:
        while shard := list(islice(stream, SHARD_PROMPTS)):
            kept = [np.array(prompt.token_ids[:limit], np.int32) for _, prompt in shard]
            lengths = [len(ids) for ids in kept]
            np.savez(input_path(folder, job.shards), token_ids=np.concat(kept), lengths=lengths)
            for (prompt_id, prompt), length in zip(shard, lengths, strict=True):
                row = {
                    "prompt_id": prompt_id,
                    "category": prompt.category,
                    "line": prompt.line,
                    "prefill_tokens": length,
                    "cut_tokens": len(prompt.token_ids) - length,
                }
                print(json.dumps(row), file=listing)
            job.shards += 1
            job.work += sum(lengths)
            longest = max(longest, *lengths)
            show(f"{job.work:,} tokens")
    job.settings = {
        "experts": model.experts,
        "longest_prompt": longest,
        "max_new_tokens": params.max_new_tokens,
        "stop_token_ids": model.stop_token_ids,
    }
