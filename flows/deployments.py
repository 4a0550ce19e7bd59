"""Create the pools, deployments and automations on a Prefect server."""

import socket
import subprocess
import sys
from contextlib import suppress
from datetime import timedelta
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml
from prefect.blocks.webhook import Webhook
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.events.schemas.automations import AutomationCore
from prefect.exceptions import ObjectAlreadyExists
from prefect.variables import Variable
from prefect.workers.process import ProcessWorker

from inferhouse.flows import queues
from inferhouse.flows.notices import REGRESSED
from inferhouse.tasks.engine.job import STUDIES
from inferhouse.tasks.progress import say
from inferhouse.warehouse.duck import Row
from inferhouse.warehouse.errors import InferhouseError, InputError
from inferhouse.warehouse.readers.files import digest_of, validating

BUILT_IN = Path(__file__).with_name("prefect.yaml")
APPLIED = "inferhouse_applied"
HEARTBEAT_S = 30
FOLDER_OR_ID = ("model", "draft_model", "adapter")
PAYLOAD = """{"event": {{ event.event | tojson }}, "resource": {{ event.resource.id | tojson }},
"text": {{ (event.payload.text or (event.event ~ ": " ~ event.resource.name)) | tojson }},
"details": {{ event.payload | tojson }}}"""


def gather(own: Path | None, chores: dict[str, Row]) -> list[Row]:
    """The built-in deployments with `chores` laid over them, and the user's, each on its queue."""
    found = [it | chores.get(it["name"], {}) for it in _load(BUILT_IN)]
    for it in _load(own) if own else ():
        found = [
            old
            for old in found
            if (old["name"], old["entrypoint"]) != (it["name"], it["entrypoint"])
        ]
        found.append(_placed(it, f"{own}, deployment {it['name']}"))
    return found


def apply(deployments: list[Row], webhook: str | None, own: Path | None) -> bool:
    """Whether anything had to change. Deployments that have left the file `own` are deleted."""
    wanted = digest_of(yaml.safe_dump([deployments, webhook, version("inferhouse")]))
    keys = [_key(it["name"], it["entrypoint"]) for it in deployments]
    roster = f"inferhouse_file_{_key(socket.gethostname(), str(own and own.resolve()))}"
    listed: Any = Variable.get(roster, [])
    with get_client(sync_client=True) as client:
        present = {_key(it.name, it.entrypoint): it for it in client.read_deployments()}
        if (Variable.get(APPLIED), listed) == (wanted, keys) and present.keys() >= set(keys):
            return False
        template = ProcessWorker.get_default_base_job_template()
        for pool in ("gpu", "cpu"):
            with suppress(ObjectAlreadyExists):
                client.create_work_pool(
                    WorkPoolCreate(name=pool, type="process", base_job_template=template)
                )
        _deploy(deployments)
        for key in (present.keys() & listed) - set(keys):
            say(f"Deleting the deployment {present[key].name}, which has left {own}.")
            client.delete_deployment(present[key].id)
        for name, automation in _automations(webhook).items():
            for old in client.read_automations_by_name(name):
                client.delete_automation(old.id)
            if automation:
                client.create_automation(AutomationCore(name=name, **automation))
    Variable.set(roster, [*keys], overwrite=True)
    Variable.set(APPLIED, wanted, overwrite=True)
    return True


def _key(*parts: str | None) -> str:
    """Short, since a Prefect variable holds 5,000 characters."""
    return digest_of(parts)[:8]


def _load(path: Path) -> list[Row]:
    try:
        deployments: list[Row] = yaml.safe_load(path.read_bytes())["deployments"]
        if all(it["name"] and it["entrypoint"] for it in deployments):
            return deployments
    except (yaml.YAMLError, TypeError, KeyError, RecursionError) as error:
        raise InputError(path, f"not a prefect.yaml with deployments ({error}).") from error
    raise InputError(path, "each deployment needs a name and an entrypoint.")


def _placed(deployment: Row, place: str) -> Row:
    """A study goes where its tags and GPU count say, unless it names a queue itself."""
    study, count = deployment["entrypoint"].rpartition(".")[2], 0
    if deployment["entrypoint"].startswith("inferhouse.") and study in STUDIES:
        form = getattr(import_module(f"inferhouse.tasks.{study}.params"), f"{study.title()}Params")
        given, count = (deployment.get("parameters") or {}).get("params"), 1
        if given:
            with validating(place):
                params = form.model_validate(given)
            count = params.gpu_count()
            # A run starts in a temporary folder, so its paths must be absolute.
            given |= params.model_dump(mode="json", exclude_unset=True)
            for key in filter(given.get, FOLDER_OR_ID):
                if (folder := Path(given[key]).expanduser()).is_dir():
                    given[key] = str(folder.absolute())
    pool: Row = {"name": "gpu" if count else "cpu"} | (deployment.get("work_pool") or {})
    if count and pool["name"] == "gpu" and not pool.get("work_queue_name"):
        pool["work_queue_name"] = queues.queue_for(deployment.get("tags") or [], count)
    return deployment | {"work_pool": pool}


def _deploy(deployments: list[Row]) -> None:
    with TemporaryDirectory() as scratch:
        Path(scratch, "prefect.yaml").write_text(
            yaml.safe_dump({"pull": [], "deployments": deployments})
        )
        command = [sys.executable, "-m", "prefect", "--no-prompt", "deploy", "--all"]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
    if done.returncode:
        raise InferhouseError(
            f"Prefect refused the deployments: {(done.stdout + done.stderr)[-1500:]}"
        )


def _automations(webhook: str | None) -> dict[str, Any]:
    heartbeat = "prefect.flow-run.heartbeat"
    ours = {"prefect.resource.role": "work-pool", "prefect.resource.name": ["gpu", "cpu"]}
    automations: dict[str, Any] = {
        # If a worker dies together with its run, nothing else would end that run.
        "inferhouse-lost-runs": {
            "trigger": {
                "type": "event",
                "posture": "Proactive",
                "match_related": ours,
                "after": [heartbeat],
                "expect": ["prefect.flow-run.*"],
                "for_each": ["prefect.resource.id"],
                "within": timedelta(seconds=4 * HEARTBEAT_S),
            },
            "actions": [{"type": "change-flow-run-state", "state": "CRASHED"}],
        },
        "inferhouse-regressions": None,
        "inferhouse-failures": None,
    }
    if webhook:
        block = Webhook(url=webhook, headers={"Content-Type": "application/json"})  # type: ignore[arg-type]
        saved = block.save("inferhouse", overwrite=True)
        call = [{"type": "call-webhook", "block_document_id": saved, "payload": PAYLOAD}]
        ends = {
            "expect": ["prefect.flow-run.Failed", "prefect.flow-run.Crashed"],
            "match_related": ours,
        }
        for name, trigger in (("regressions", {"expect": [REGRESSED]}), ("failures", ends)):
            automations[f"inferhouse-{name}"] = {
                "trigger": {"type": "event", **trigger},
                "actions": call,
            }
    return automations
