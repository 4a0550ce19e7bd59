"""`inferhouse up`, with a real Prefect server and real workers."""

import json
import os
import signal
import subprocess
import threading
import time
from contextlib import suppress
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import psutil
import pytest
import yaml
from prefect.client.orchestration import SyncPrefectClient
from prefect.settings import temporary_settings
from prefect.states import Cancelling
from support import (
    COMMAND,
    ROOT,
    addresses,
    alive,
    background,
    family,
    free_port,
    healthy,
    wait_for,
)

from inferhouse.flows import deployments
from inferhouse.tasks import gpus
from inferhouse.warehouse.store import Warehouse

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("platform")]


@pytest.fixture(scope="module")
def platform(tmp_path_factory, tiny_model):
    folder, posts = tmp_path_factory.mktemp("platform"), []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            posts.append(json.loads(body) if isinstance(body, str) else body)
            self.send_response(200)
            self.end_headers()

    hook = HTTPServer(("127.0.0.1", 0), Hook)
    threading.Thread(target=hook.serve_forever, daemon=True).start()
    for name, count in (("short", 3), ("long", 1500)):
        rows = (json.dumps({"token_ids": [n % 256] * 200}) + "\n" for n in range(count))
        (folder / f"{name}.jsonl").write_text("".join(rows))
    (folder / "trace.jsonl").write_text('{"input_length": 600, "hash_ids": [0, 1]}\n' * 4)
    model = str(tiny_model("mixtral"))
    own = [
        {
            "name": "nightly",
            "entrypoint": "inferhouse.flows.cache.cache",
            "parameters": {"params": {"trace": "trace.jsonl"}},
            "schedules": [{"interval": 15}],
        },
        {
            "name": "big",
            "entrypoint": "inferhouse.flows.routing.routing",
            "tags": ["h100"],
            "parameters": {"params": {"model": model, "gpus": 2}},
        },
    ]
    (folder / "own.yaml").write_text(yaml.safe_dump({"deployments": own}))
    port, dashboard = free_port(), free_port()
    words = [COMMAND, "up", "--config=own.yaml", f"--port={port}", f"--dashboard-port={dashboard}"]
    words += [f"--webhook=http://127.0.0.1:{hook.server_port}"]
    env = os.environ | {
        "PREFECT_HOME": str(folder / "prefect"),
        "INFERHOUSE_WAREHOUSE": str(folder / "warehouse"),
    }
    url = f"http://127.0.0.1:{port}/api"
    with background(*words, cwd=folder, env=env) as up, SyncPrefectClient(url) as client:
        wait_for(lambda: healthy(dashboard, "/_stcore/health") or up.poll() is not None, 180)

        def runs(where):
            return Warehouse(folder / "warehouse").snapshot().rows(f"FROM runs WHERE {where}")

        def start(corpus, **params):
            given = {
                "params": {"model": model, "corpus": str(folder / f"{corpus}.jsonl"), **params}
            }
            deployment = client.read_deployment_by_name("routing/routing")
            return client.create_flow_run_from_deployment(deployment.id, parameters=given).id

        def ended(flow_run):
            wait_for(lambda: client.read_flow_run(flow_run).state.is_final(), 120)
            return wait_for(lambda: runs(f"prefect_run_id = '{flow_run}'"))[0]

        yield SimpleNamespace(**locals())
        members = family(up.pid)
        up.send_signal(signal.SIGINT)
        up.wait(60)
        assert not alive(members)


def engines(pid):
    def is_engine(process):
        with suppress(psutil.Error):
            return "inferhouse_engine" in process.cmdline()

    return list(filter(is_engine, alive(family(pid))))


def freed(processes):
    wait_for(lambda: not alive(processes), 10)
    with gpus.hold(1):
        return True


def test_a_schedule_fires_and_a_regression_reaches_the_webhook(platform):
    first = wait_for(lambda: platform.runs("name = 'nightly'"), 120)[0]
    assert first["prefect_run_id"] in first["prefect_url"]
    (platform.folder / "trace.jsonl").write_text('{"input_length": 600, "hash_ids": [0, 1]}\n' * 2)
    [post, *_] = wait_for(lambda: [it for it in platform.posts if "regressed" in it["event"]], 120)
    assert "block_hit_ratio is 0.5" in post["text"]
    nightly = platform.client.read_deployment_by_name("cache/nightly")
    platform.client.pause_deployment(nightly.id)
    assert nightly.work_pool_name == "cpu"
    assert any(first["run_id"] in str(it.data) for it in platform.client.read_artifacts())
    assert addresses(platform.up.pid) == {"127.0.0.1"}


def test_running_it_again_changes_nothing(platform):
    big = platform.client.read_deployment_by_name("routing/big")
    assert (big.work_pool_name, big.work_queue_name) == ("gpu", "h100-x2")
    again = subprocess.run(
        [it for it in platform.words if it != "--config=own.yaml"],
        cwd=platform.folder,
        env=platform.env,
        capture_output=True,
        text=True,
        check=True,
    )
    assert "already up" in again.stderr
    assert platform.client.read_deployment_by_name("routing/big").updated == big.updated


def test_plain_prefect_deploys_the_same_file(platform):
    env = platform.env | {"PREFECT_API_URL": platform.url}
    subprocess.run(
        [COMMAND.with_name("prefect"), "--no-prompt", "deploy", "--all"],
        cwd=ROOT,
        env=env,
        check=True,
    )
    [schedule] = platform.client.read_deployment_by_name("maintenance/maintenance").schedules
    assert schedule.schedule.interval == timedelta(hours=1)


def test_two_jobs_never_share_a_slot_and_unchanged_work_is_reused(platform):
    flow_run = platform.start("short", fresh=True)
    words = COMMAND, "run", "routing", "--model", platform.model, "--fresh"
    with background(*words, env=platform.env | {"PREFECT_API_URL": platform.url}) as by_hand:
        most = 0
        while by_hand.poll() is None or not platform.runs(f"prefect_run_id = '{flow_run}'"):
            most = max(most, len(engines(by_hand.pid) + engines(platform.up.pid)))
            time.sleep(0.3)
    assert (most, by_hand.returncode) == (1, 0)
    first, again = platform.ended(flow_run), platform.ended(platform.start("short"))
    assert (again["reused_from"], again["run_s"]) == (first["run_id"], None)


def test_cancellation_and_a_time_out(platform):
    flow_run = platform.start("long", max_new_tokens=50)
    running = wait_for(lambda: engines(platform.up.pid), 90)
    platform.client.set_flow_run_state(flow_run, Cancelling())
    assert freed(running)
    assert platform.ended(flow_run)["status"] == "cancelled"
    late = platform.ended(platform.start("long", max_new_tokens=50, timeout_minutes=0.05))
    assert "--timeout-minutes" in late["error"]
    assert not engines(platform.up.pid)


def test_a_killed_flow_fails_and_its_work_resumes(platform):
    flow_run = platform.start("long")
    staging = platform.folder / "warehouse" / "staging"
    wait_for(lambda: list(staging.glob("*/outputs/00002.npz")), 90)
    [engine] = engines(platform.up.pid)
    engine.parent().kill()
    assert freed([engine])
    killed = platform.ended(flow_run)
    assert killed["status"] == "failed"

    # This time the engine is killed, which is a passing fault.
    flow_run = platform.start("long")
    wait_for(lambda: engines(platform.up.pid), 90)[0].kill()
    resumed = platform.ended(flow_run)
    assert (resumed["status"], resumed["reused_from"]) == ("completed", killed["run_id"])
    total = f"SELECT sum(tokens) FROM expert_counts WHERE run_id = '{resumed['run_id']}'"
    db = Warehouse(platform.folder / "warehouse").snapshot()
    assert db.execute(total).fetchall() == [(1500 * 200 * 2 * 4,)]


def test_a_killed_worker_takes_its_run_along(platform):
    """It is a second worker, with the first one paused, so that `up` stays up."""
    [own] = [it for it in family(platform.up.pid) if "--every-queue" in it.cmdline()]
    own.suspend()
    env = platform.env | {"PREFECT_API_URL": platform.url}
    try:
        with background(COMMAND, "worker", "--every-queue", env=env) as worker:
            flow_run = platform.start("long", max_new_tokens=60)
            running = wait_for(lambda: engines(worker.pid), 90)
            worker.kill()
            assert freed(running)
            assert platform.ended(flow_run)["status"] == "cancelled"
    finally:
        own.resume()


def test_only_its_own_deployments_go_when_they_leave_the_file(platform, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", platform.url)
    client = platform.client
    client.create_deployment(client.read_deployment_by_name("routing/big").flow_id, "foreign")
    wanted = deployments.gather(None, {})
    with temporary_settings({"api.url": platform.url}):
        deployments.apply(wanted, None, None)
        assert client.read_deployment_by_name("routing/big")
        own = platform.folder / "own.yaml"
        assert [deployments.apply(wanted, None, own) for _ in range(2)] == [True, False]
    names = {it.name for it in client.read_deployments()}
    assert names == {"foreign", *(it["name"] for it in wanted)}
