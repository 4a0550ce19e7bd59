"""Long-running children that end together."""

import ctypes
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import psutil

from inferhouse.warehouse.errors import InferhouseError

PR_SET_PDEATHSIG = 1
PATIENCE_S = 15


def answers(url: str) -> bool:
    with suppress(OSError), urlopen(url, timeout=5):
        return True
    return False


def _end_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGTERM))


def spawn(*module_and_args: str, **options: Any) -> subprocess.Popen[bytes]:
    """A Python module that Ctrl-C does not reach, and that ends even if this process is killed."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", *module_and_args],
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=_end_with_parent,
        **options,
    )


class Services:
    def __init__(self, logs: Path) -> None:
        self.logs = logs
        self.children: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, *module_and_args: str, ready_url: str | None = None) -> None:
        self.logs.mkdir(parents=True, exist_ok=True)
        with (self.logs / f"{name}.log").open("wb") as log:
            self.children[name] = spawn(*module_and_args, stdout=log, stderr=log)
        while ready_url and not answers(ready_url):
            self.pause()

    def pause(self) -> None:
        time.sleep(0.25)
        for name, child in self.children.items():
            if child.poll() is not None:
                last = (log := self.logs / f"{name}.log").read_text().strip().rpartition("\n")[2]
                raise InferhouseError(f"The {name} has stopped. {log} ends: {last}")

    def stop(self) -> None:
        """Last first, so that runs can still tell the server how they ended."""
        for child in reversed(self.children.values()):
            with suppress(psutil.NoSuchProcess):
                family = [parent := psutil.Process(child.pid), *parent.children(recursive=True)]
                parent.terminate()
                for straggler in psutil.wait_procs(family, PATIENCE_S)[1]:
                    with suppress(psutil.NoSuchProcess):
                        straggler.kill()


@contextmanager
def services(logs: Path) -> Iterator[Services]:
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    group = Services(logs)
    try:
        with suppress(KeyboardInterrupt):
            yield group
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        group.stop()
