"""The speculation study beside its baselines.

    python benchmarks/speculation.py import LOG_FILE [--events 1000000]
    python benchmarks/speculation.py derive PROMPTS [--model M]
    python benchmarks/speculation.py overlay ENGINE_FOLDER [--model M]      on a GPU

`import` repeats a real scheduler log's lines. `overlay` takes the folder that `inferhouse overlay`
wrote, and needs only vLLM.
"""

import argparse
import hashlib
import json
import os
import statistics
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from common import INFERHOUSE, QWEN3_1_7B, random_model, show, timed


def plain_import(log):
    import pyarrow as pa
    import pyarrow.parquet as pq

    rows = []
    for line in log.open():
        row = json.loads(line)
        row["spec_k_histogram"] = json.dumps(row["spec_k_histogram"])
        rows.append(row | {"payload": line})
    pq.write_table(pa.Table.from_pylist(rows), log.with_suffix(".parquet"))


def imports(args, scratch):
    (logs := scratch / "logs").mkdir()
    events = cycle(map(json.loads, args.source.read_text().splitlines()))
    with (log := logs / args.source.name).open("w") as file:
        for step, event in enumerate(islice(events, args.events)):
            digest = hashlib.md5(str(step).encode()).hexdigest()
            fresh = dict.fromkeys(("ordered_plan_digest", "semantic_plan_digest"), digest)
            print(json.dumps(event | fresh | {"monotonic_s": step * 0.0173}), file=file)
    runs = {"inferhouse import": timed(INFERHOUSE, "import", logs, "--warehouse", scratch / "w")}
    if args.events <= 2_000_000:  # Past that the script runs out of memory.
        runs = {
            "json.loads and PyArrow": timed(sys.executable, __file__, "plain-import", log)
        } | runs
    show(runs)


def derive(args, scratch):
    """Against transformers' own prompt-lookup speculation, once for each k, on a loaded model."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = args.model or "HuggingFaceTB/SmolLM2-135M-Instruct"
    lines = args.source.read_text().splitlines()[5::60]
    (prompts := scratch / "prompts.jsonl").write_text("\n".join(lines))
    ours = [INFERHOUSE, "--warehouse", scratch / "w"]
    whole = timed(
        *ours, "run", "speculation", "--model", model, "--prompts", prompts, "--max-new-tokens=64"
    )
    [run] = json.loads(timed(*ours, "sql", "SELECT run_s FROM runs", "--format=json").out)

    tokenizer = AutoTokenizer.from_pretrained(model)
    loaded = AutoModelForCausalLM.from_pretrained(model, dtype="float32")
    start = time.perf_counter()
    for k in range(1, 9):
        for line in lines:
            chat = [{"role": "user", "content": json.loads(line)["turns"][0]}]
            ids = tokenizer.apply_chat_template(
                chat, add_generation_prompt=True, return_tensors="pt"
            )
            loaded.generate(**ids, max_new_tokens=64, do_sample=False, prompt_lookup_num_tokens=k)
    theirs = time.perf_counter() - start
    print(f"eight runs {theirs:.1f} s; ours {run['run_s']:.1f} s, {theirs / run['run_s']:.1f}x")
    print(f"our whole command {whole.seconds:.1f} s, {theirs / whole.seconds:.1f}x")


def overlay(args, scratch):
    """One engine at batch 64, whose overlay is switched on and off in turn."""
    if not args.model:
        random_model(scratch / "model", "qwen3", **QWEN3_1_7B)
    policy = {"policy": "constant-k", "seed": 0, "max_k": 3, "constant_k": 3}
    (scratch / "policy.json").write_text(json.dumps(policy))
    os.environ["COLLECTIVESPEC_P0_POLICY_PATH"] = str(scratch / "policy.json")
    os.environ["COLLECTIVESPEC_P0_LOG_DIR"] = str(scratch / "logs")
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    sys.path.insert(0, str(args.source))
    import numpy as np
    from vllm import LLM, SamplingParams

    llm = LLM(
        args.model or str(scratch / "model"),
        skip_tokenizer_init=True,
        enable_prefix_caching=False,
        max_model_len=32 + args.tokens + 8,
        max_num_seqs=64,
        speculative_config={"method": "ngram", "num_speculative_tokens": 3},
        scheduler_cls="inferhouse_engine.overlay.Scheduler",
        worker_extension_cls="inferhouse_engine.overlay.Worker",
        **json.loads(args.engine_args),
    )
    core = llm.llm_engine.engine_core.engine_core
    scheduler, runner = core.scheduler, core.model_executor.driver_worker.model_runner
    stock = next(it for it in type(scheduler).__mro__ if it.__module__.startswith("vllm"))
    sides = {
        "overlay": (type(scheduler), runner.execute_model),
        "stock": (stock, type(runner).execute_model.__get__(runner)),
    }
    prompts = [
        {"prompt_token_ids": ids}
        for ids in np.random.default_rng(0).integers(0, 256, (64, 32)).tolist()
    ]
    params = SamplingParams(
        temperature=0, max_tokens=args.tokens, ignore_eos=True, detokenize=False
    )
    rates = {side: [] for side in sides}
    for side in ["overlay", "stock", "stock", "overlay"] * args.rounds:
        scheduler.__class__, runner.execute_model = sides[side]
        start = time.perf_counter()
        llm.generate(prompts, params, use_tqdm=False)
        rates[side].append(64 * args.tokens / (time.perf_counter() - start))
    medians = {side: statistics.median(found) for side, found in rates.items()}
    for side, found in rates.items():
        print(f"{side:8} {medians[side]:9,.0f} tokens/s ({min(found):,.0f} to {max(found):,.0f})")
    costs = [1 - ours / theirs for ours, theirs in zip(*rates.values(), strict=True)]
    low, cost, high = statistics.quantiles(costs)
    print(f"cost {cost:.2%} (quartiles of pairs: {low:.2%} to {high:.2%}), {stock.__name__}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["import", "derive", "overlay", "plain-import"])
    parser.add_argument("source", type=Path)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--model")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--engine-args", default="{}", help="JSON, for vLLM")
    args = parser.parse_args()
    if args.what == "plain-import":
        sys.exit(plain_import(args.source))
    with tempfile.TemporaryDirectory() as folder:
        {"import": imports, "derive": derive, "overlay": overlay}[args.what](args, Path(folder))
