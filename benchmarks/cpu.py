"""Every CPU benchmark, in about 30 minutes. It needs the development install, Chromium, and the
folder of real inputs.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from common import INFERHOUSE, ROOT, run_all, timed

from inferhouse.flows.demo import MOE_MODEL


def routing():
    timed(INFERHOUSE, "run", "routing", "--model", MOE_MODEL, "--emit-job", job := f"{scratch}/job")
    return "routing.py", job, "--paths", "router-logits", "torch", "cpu-limit"


def scale():
    """The demo's runs, and then 10M events and 1M requests, so that pages open on those."""
    small = "--warehouse", f"{scratch}/small"
    print(f"\nThe demo took {timed(INFERHOUSE, 'demo', *small).seconds:.0f} s.")
    large = {
        "10M events": [*scripts["events"], "--events=10000000", *small],
        "1M requests": [*scripts["frontier"], *small],
    }
    run_all(large, ())
    return "scale.py", f"{scratch}/small", f"{scratch}/big"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("only", nargs="*", help="the names of some, as their headings give them")
parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data")
data = (args := parser.parse_args()).data
scripts = {
    "routing": routing,
    "derive": ["speculation.py", "derive", data / "prompts/spec_bench_question.jsonl"],
    "events": ["speculation.py", "import", *data.glob("events/vllm_ngram/scheduler-*.jsonl")],
    "frontier": ["cache_imports.py", "frontier", data / "frontier/a_prefix_roomy"],
    "curve": ["cache_imports.py", "curve", data / "traces/mooncake_conversation_trace.jsonl"],
    "commands": ["commands.py"],
    "scale": scale,
}
with TemporaryDirectory() as scratch:
    run_all(scripts, args.only)
