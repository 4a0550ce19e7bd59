"""Run the engine as a child process, and say why if it fails."""

import os
import platform
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path

from inferhouse.tasks.engine.job import PACKAGE, PROGRESS, Job, Result, now
from inferhouse.tasks.environments import engine_python
from inferhouse.tasks.jobs import pack
from inferhouse.tasks.progress import status
from inferhouse.warehouse.errors import InferhouseError

LOG = "engine.log"
LOGGED_ERROR = re.compile(r"(?:^|pid=\d+\) |ERROR .*?\] )(?:\w+\.)*(\w*(?:Error|Exception): .+)")
SECOND_HAND = re.compile("initialization failed|EngineDeadError|Worker failed")


def run_engine(job: Job, folder: Path, chosen_python: Path | None) -> None:
    if not job.shards:
        job.save(folder)
        Result(finished_at=now(), versions={"python": platform.python_version()}).save(folder)
        return
    command: list[str | Path] = [engine_python(job.engine, chosen_python), "-m", PACKAGE]
    if "vllm" in job.parts:
        command = [
            sys.executable,
            "-m",
            PACKAGE,
            "--vllm-python",
            engine_python("vllm", chosen_python),
        ]
    pack(job, folder)
    first_error = None
    with (
        status(f"Running {job.engine}") as show,
        (folder / LOG).open("w") as log,
        closing(_output(command, folder)) as lines,
    ):
        show("loading the model")
        for line in lines:
            if line.startswith(PROGRESS):
                done, total = map(int, line.removeprefix(PROGRESS).split()[:3:2])
                show(f"{done:,} of {total:,}", done, total)
            elif line.strip():
                print(line, end="", file=log, flush=True)
                show(line.strip())
                if not first_error and (match := LOGGED_ERROR.search(line)):
                    first_error = match[1]
    if not (folder / Result.FILE).exists():
        cause = first_error or "it was killed, which often means that memory ran out"
        raise InferhouseError(f"The engine ended without a result: {cause}")
    if error := Result.load(folder).error:
        # vLLM reports a worker's failure only as a pointer to the log.
        raise InferhouseError(first_error if first_error and SECOND_HAND.search(error) else error)


def _output(command: list[str | Path], folder: Path) -> Generator[str, None, None]:
    """The engine's lines. No process that it started outlives this generator, or this process."""
    env = dict(os.environ)
    # The working folder stays the user's, for the sake of relative paths in engine arguments.
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), env.get("PYTHONPATH")]))
    env["PYTHONSAFEPATH"] = env["PYTHONUNBUFFERED"] = "1"
    with subprocess.Popen(
        [*command, "--end-with-parent"],
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as child:

        def end_group() -> None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)

        def end_orphans() -> None:
            """Workers that outlive the engine would hold its output open for ever."""
            child.wait()
            end_group()

        threading.Thread(target=end_orphans, daemon=True).start()
        try:
            yield from child.stdout or ()
        finally:
            end_group()
