"""Tokenise a file of prompts into a job's shards."""

import json
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np

from inferhouse.tasks import prompts
from inferhouse.tasks.engine.job import PROMPTS, Job, input_path
from inferhouse.tasks.jobs import token_limit
from inferhouse.tasks.models import Model
from inferhouse.tasks.progress import status
from inferhouse.warehouse.experts import stability


def write_prompts(
    corpus: Path,
    model: Model,
    job: Job,
    folder: Path,
    *,
    most_tokens: int,
    new_tokens: int,
    most_prompts: int | None = None,
    shard_prompts: int | None = None,
    evenly: bool = False,
) -> None:
    """Write the shards and a listing of the prompts, and describe them in `job`."""
    limit = min(most_tokens, token_limit(model, job.engine_args, new_tokens))
    read: Iterable[prompts.Prompt] = islice(prompts.read(corpus, model), most_prompts)
    if evenly:
        every = list(read)
        read = (every[place] for place in stability.evenly([it.category for it in every]))
    stream, longest = enumerate(read), 0
    (folder / "inputs").mkdir()
    with status("Tokenising") as show, (folder / PROMPTS).open("w") as listing:
        while shard := list(islice(stream, shard_prompts)):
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
            job.settings["prompts"] = shard[-1][0] + 1
            job.work += sum(lengths)
            longest = max(longest, *lengths)
            show(f"{job.work:,} tokens")
    job.settings |= {
        "longest_prompt": longest,
        "max_new_tokens": new_tokens,
        "stop_token_ids": model.stop_token_ids,
    }
