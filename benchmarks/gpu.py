"""Every GPU benchmark, in about 12 minutes. It needs PyTorch, transformers, PEFT and vLLM."""

import argparse
import json

from common import run_all

GRAPHS_ONLY = {"compilation_config": {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"}}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("only", nargs="*", help="routing, overlay or judge")
parser.add_argument("--no-torch-compile", action="store_true", help="for vLLM on an older PyTorch")
args = parser.parse_args()
vllm = json.dumps(GRAPHS_ONLY if args.no_torch_compile else {})
scripts = {
    "routing": ["routing.py"],
    "overlay": ["overlay.py", "--vllm-args", vllm],
    "judge": ["judge.py", "--best-vllm-args", vllm],
}
run_all(scripts, args.only)
