"""prefect.yaml on a real Prefect server, with a real worker."""

import json
import subprocess

import pytest
from support import COMMAND, ROOT, background, free_port, listening, wait_for

PREFECT = COMMAND.with_name("prefect")


@pytest.mark.slow
def test_the_routing_deployment_lands_a_run(tiny_model, sql, monkeypatch, tmp_path):
    from prefect.client.orchestration import get_client
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect.settings import PREFECT_API_URL, temporary_settings
    from prefect.workers.process import ProcessWorker

    port = free_port()
    monkeypatch.setenv("PREFECT_API_URL", url := f"http://127.0.0.1:{port}/api")
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    with background(PREFECT, "server", "start", "--no-ui", "--port", port):
        wait_for(lambda: listening(port))
        template = ProcessWorker.get_default_base_job_template()
        with temporary_settings({PREFECT_API_URL: url}), get_client(sync_client=True) as client:
            client.create_work_pool(
                WorkPoolCreate(name="gpu", type="process", base_job_template=template)
            )
        subprocess.run([PREFECT, "--no-prompt", "deploy", "--all"], cwd=ROOT, check=True)
        params = json.dumps({"params": {"model": str(tiny_model("mixtral"))}})
        subprocess.run(
            [PREFECT, "deployment", "run", "routing/routing", "--params", params], check=True
        )
        with background(PREFECT, "worker", "start", "--pool", "gpu", cwd=tmp_path):
            [run] = wait_for(lambda: sql("FROM runs"), 120)
    assert run["status"] == "completed"
    assert run["prefect_run_id"]
