"""Run the job in the folder that holds this package."""

import argparse
import os
import signal
import sys
import threading
import time
import traceback
from importlib import import_module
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
    start, done = time.perf_counter(), 0
    print(f"{PROGRESS}0 of {job.work}", flush=True)
    for amount in engine.run(folder, range(job.shards)):
        done += amount
        print(f"{PROGRESS}{done} of {job.work}", flush=True)
    result.run_s = time.perf_counter() - start


def main() -> str | None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("--model", help="this host's folder of the job's model")
    parser.add_argument("--end-with-parent", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.end_with_parent:
        threading.Thread(target=end_with_parent, daemon=True).start()
    for switch in QUIET:
        os.environ.setdefault(switch, "1")

    folder = Path(__file__).parents[1]
    job, result = Job.load(folder), Result()
    job.model = args.model or job.model
    (folder / Result.FILE).unlink(missing_ok=True)
    try:
        run(job, folder, result)
    except EngineError as error:
        result.error = str(error)
    except Exception as error:
        traceback.print_exc()
        result.error = f"{type(error).__name__}: {error}"[:2000]
    result.finished_at, result.versions = now(), host.versions()
    result.save(folder)
    return result.error


if __name__ == "__main__":
    sys.exit(main())
