"""This machine's Prefect workers."""

import asyncio
import os
import signal
from contextlib import suppress

from prefect.workers.process import ProcessWorker

from inferhouse.flows import queues
from inferhouse.tasks import gpus
from inferhouse.tasks.progress import say

CHORES_AT_ONCE = 3


async def serve(every_queue: bool) -> None:
    """Serve the cpu pool, and the gpu queues that fit. Without a GPU, `every_queue` serves all."""
    served = queues.served_here()
    os.environ |= {queues.WORKER: str(os.getpid()), queues.SERVED: ",".join(served)}
    workers = [ProcessWorker("cpu", limit=CHORES_AT_ONCE, create_pool_if_not_found=False)]
    if served or every_queue:
        # A run that waits for a GPU is one that no other machine can take.
        limit = max(1, len(gpus.visible()))
        workers.append(
            ProcessWorker("gpu", served or None, limit=limit, create_pool_if_not_found=False)
        )
    say(f"Serving cpu, and of gpu: {', '.join(served) or ('all' if every_queue else 'none')}.")
    running = asyncio.gather(*(worker.start(printer=lambda _: None) for worker in workers))
    for stop in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(stop, running.cancel)
    with suppress(asyncio.CancelledError):
        await running
