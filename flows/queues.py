"""Which queue a job belongs on, and which queues a machine serves."""

import os
import re
import signal
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil
from prefect.deployments import run_deployment
from prefect.runtime import deployment, flow_run

from inferhouse.tasks import gpus
from inferhouse.tasks.params import EngineParams

GPU_KIND = re.compile(r"(gb|gh|rtx|[abhltv])\d{1,4}[a-z]?")
SERVED, WORKER = "INFERHOUSE_QUEUES", "INFERHOUSE_WORKER_PID"


def queue_for(tags: Iterable[str], count: int) -> str:
    """
    >>> queue_for(["nightly"], 1), queue_for(["H100"], 1), queue_for([], 4)
    ('default', 'h100-x1', 'any-x4')
    """
    kind = next((tag for tag in sorted(map(str.lower, tags)) if GPU_KIND.fullmatch(tag)), "any")
    return "default" if (kind, count) == ("any", 1) else f"{kind}-x{count}"


def served_here() -> list[str]:
    found = gpus.visible()
    words = [set(re.split(r"\W+", gpu.name.lower().replace("rtx ", "rtx"))) for gpu in found]
    kinds = filter(GPU_KIND.fullmatch, set.intersection(*words) if words else ())
    return [queue_for([kind], n + 1) for kind in ["", *sorted(kinds)] for n in range(len(found))]


def hand_over(params: EngineParams) -> str | None:
    """Send a run whose own tags or parameters need other GPUs to their queue."""
    served = os.environ.get(SERVED)
    wanted = queue_for(flow_run.tags, params.gpu_count())
    if not (served and deployment.id and params.gpu_count()) or wanted in served.split(","):
        return None
    given = flow_run.parameters | {"params": params.model_dump(mode="json")}
    run_deployment(
        deployment.id, parameters=given, tags=flow_run.tags, work_queue_name=wanted, timeout=0
    )
    return f"handed to the queue {wanted}"


def end_with_worker() -> None:
    """Nobody could cancel a run whose worker has died, so it stops itself."""

    def watch(worker: int) -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(worker)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)

    if worker := os.environ.pop(WORKER, None):
        threading.Thread(target=watch, args=[int(worker)], daemon=True).start()
