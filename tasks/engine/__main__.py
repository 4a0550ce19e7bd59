"""Run the job in the folder that holds this package."""

import argparse
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from importlib import import_module
from itertools import chain
from pathlib import Path

from . import host
from .job import PROGRESS, EngineError, Job, Result, now

QUIET = ("DO_NOT_TRACK", "HF_HUB_DISABLE_TELEMETRY", "VLLM_NO_USAGE_STATS")


def end_with_parent() -> None:
    """Kill this process group, vLLM's workers included, when the parent's pipe closes."""
    os.read(sys.stdin.fileno(), 1)
    os.killpg(0, signal.SIGKILL)


def run(job: Job, folder: Path, result: Result) -> None:
    start = time.perf_counter()
    engine = import_module(f".{job.study}_{job.engine}", __package__).Engine(job)
    result.load_s = time.perf_counter() - start
    result.engine_settings = engine.settings
    result.hardware = {} if job.engine == "endpoint" else host.hardware()

    (folder / "outputs").mkdir(exist_ok=True)
    start, done = time.perf_counter(), job.work * (job.parts or [job.engine]).index(job.engine)
    for amount in chain([0], engine.run(folder, range(job.shards))):
        done += amount
        print(f"{PROGRESS}{done} of {job.work * max(1, len(job.parts))}", flush=True)
    result.run_s = time.perf_counter() - start


def run_parts(job: Job, folder: Path, result: Result, vllm_python: str) -> None:
    """Each part gives all its memory back before the next starts."""
    result.load_s = result.run_s = 0
    for part in job.parts:
        python = vllm_python if part == "vllm" else sys.executable
        command = [python, "-m", str(__package__), "--part", part, "--model", str(job.model)]
        status = subprocess.run(command, stdin=subprocess.DEVNULL).returncode
        if not (folder / "outputs" / part / Result.FILE).exists():
            raise EngineError(f"The {part} engine ended with status {status} and no result.")
        own = Result.load(folder / "outputs" / part)
        if own.error:
            raise EngineError(f"The {part} engine failed. {own.error}")
        result.load_s += own.load_s or 0
        result.run_s += own.run_s or 0
        result.hardware = own.hardware
        result.versions |= own.versions
        result.engine_settings[part] = own.engine_settings


def main() -> str | None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("--model", help="this host's folder of the job's model")
    parser.add_argument("--vllm-python", default=sys.executable, help="for a judge's vllm part")
    parser.add_argument("--part", help=argparse.SUPPRESS)
    parser.add_argument("--end-with-parent", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.end_with_parent:
        threading.Thread(target=end_with_parent, daemon=True).start()
    for switch in QUIET:
        os.environ.setdefault(switch, "1")

    folder = Path(__file__).parents[1]
    job, result = Job.load(folder), Result()
    job.model, job.engine = args.model or job.model, args.part or job.engine
    home = folder / "outputs" / args.part if args.part else folder
    home.mkdir(parents=True, exist_ok=True)
    (home / Result.FILE).unlink(missing_ok=True)
    try:
        if job.parts and not args.part:
            run_parts(job, folder, result, args.vllm_python)
        else:
            run(job, folder, result)
    except EngineError as error:
        result.error = str(error)
    except Exception as error:
        traceback.print_exc()
        result.error = f"{type(error).__name__}: {error}"[:2000]
    result.finished_at = now()
    result.versions |= host.versions()
    result.save(home)
    return result.error


if __name__ == "__main__":
    sys.exit(main())
