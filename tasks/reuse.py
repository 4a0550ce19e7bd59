"""Take over the shards that an earlier run of the same work finished."""

import shutil
import subprocess
from dataclasses import asdict
from pathlib import Path
from zipfile import is_zipfile

from inferhouse.tasks import gpus
from inferhouse.tasks.engine.job import FINISHED_SHARDS, PACKAGE, Job, Result
from inferhouse.tasks.params import EngineParams
from inferhouse.tasks.running import python_for
from inferhouse.warehouse.readers.files import digest, digest_of
from inferhouse.warehouse.store import Warehouse

VERSIONS = """
import importlib.metadata as m
wanted = {"torch", "transformers", "vllm", "peft"}
print(sorted((it.name, it.version) for it in m.distributions() if it.name in wanted))
"""


def measures_time(job: Job) -> bool:
    return job.study != "routing" and (job.study, job.engine) != ("speculation", "torch")


def take_over(job: Job, folder: Path, params: EngineParams, warehouse: Warehouse) -> None:
    """Work that is timed resumes, but is never reused once it is complete."""
    if not job.shards:
        return
    work = job.provenance["work_digest"] = _work_digest(job, folder, params)
    earlier = warehouse.snapshot().rows(
        "SELECT run_id, status, parts FROM internal.heads WHERE work_digest = $work "
        "ORDER BY landed_at DESC",
        work=work,
    )
    for run in () if params.fresh else earlier:
        if run["status"] == "completed" and measures_time(job):
            return
        raw = warehouse.layout.raw(run["parts"])
        if any(raw.glob(FINISHED_SHARDS)):
            shutil.copytree(raw / "outputs", folder / "outputs")
            for shard in folder.glob(FINISHED_SHARDS):
                if not is_zipfile(shard):  # A power cut can leave one empty.
                    shard.unlink()
            if run["status"] == "completed":
                shutil.copy(raw / Result.FILE, folder)
            job.provenance["reused_from"] = run["run_id"]
            return


def _work_digest(job: Job, folder: Path, params: EngineParams) -> str:
    """Of all that decides the outputs: the job, its token ids, the engine's code, its libraries
    and the kind of GPU.
    """
    files = sorted([*folder.glob("inputs/*"), *folder.glob(f"{PACKAGE}/*.py")])
    pythons = {python_for(job, part, params) for part in job.parts or [""]}
    versions = [
        subprocess.run([it, "-c", VERSIONS], capture_output=True, text=True).stdout
        for it in sorted(pythons)
    ]
    described = asdict(job) | {"provenance": job.provenance["input_digest"]}
    return digest_of(
        [described, digest(*files), versions, sorted({it.name for it in gpus.visible()})]
    )
