"""This machine's GPUs, and holding some of them alone.

The hold is an flock that the engine inherits, so it lasts exactly as long as the engine does.
Prefect's own limits would take minutes to free after a kill.
"""

import fcntl
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from inferhouse.tasks.progress import status
from inferhouse.warehouse.errors import InferhouseError


@dataclass(frozen=True)
class Gpu:
    visible_as: str
    name: str
    uuid: str


def visible() -> list[Gpu]:
    """The GPUs that CUDA_VISIBLE_DEVICES allows."""
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    found = re.findall(r"^GPU (\d+): (.*) \(UUID: (\S+)\)", listing, re.M)
    if (allowed := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return [Gpu(*gpu) for gpu in found]
    slices = re.findall(r"^ +(MIG \S+).*\(UUID: (\S+)\)", listing, re.M)
    found += [(uuid, name, uuid) for name, uuid in slices]
    return [
        Gpu(token, name, uuid)
        for token in map(str.strip, allowed.split(","))
        for index, name, uuid in found
        if token == index or (len(token) > 4 and uuid.startswith(token))
    ]


@dataclass
class Lease:
    descriptors: list[int] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)


@contextmanager
def hold(count: int) -> Iterator[Lease]:
    """Wait for `count` GPUs. A machine without any runs one model at a time."""
    gpus = visible()
    if gpus and count > len(gpus):
        raise InferhouseError(f"The job needs {count} GPUs, and this machine shows {len(gpus)}.")
    slots, count = (gpus, count) if gpus else ([Gpu("", "", "cpu")], 1)
    with ExitStack() as stack:
        locks = {slot: stack.enter_context(_lock_file(slot.uuid)) for slot in slots}
        turn = stack.enter_context(_lock_file("turn-" + "".join(slot.uuid[-6:] for slot in slots)))
        held: list[Gpu] = []
        with status("Waiting") as show:
            while len(held) < count:
                # Jobs gather GPUs in turn, so that a large one is not starved by small ones.
                if _take(turn):
                    free = (slot for slot in slots if slot not in held and _take(locks[slot]))
                    held += islice(free, count - len(held))
                if len(held) < count:
                    show("another job has the " + ("GPUs" if gpus else "CPU"))
                    time.sleep(0.2)
        fcntl.flock(turn, fcntl.LOCK_UN)
        # nvidia-smi numbers GPUs by bus, and so must CUDA.
        devices = ",".join(slot.visible_as for slot in held)
        env = {"CUDA_VISIBLE_DEVICES": devices, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if gpus else {}
        yield Lease([locks[slot] for slot in held], env)


def _take(descriptor: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


@contextmanager
def _lock_file(name: str) -> Iterator[int]:
    """An empty folder, which every user of the machine can open and lock."""
    path = Path(os.environ.get("INFERHOUSE_LOCKS", "/tmp"), f"inferhouse-lock-{name}")
    with suppress(FileExistsError):
        path.mkdir()
        path.chmod(0o755)
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
