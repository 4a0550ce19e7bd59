"""The inbox, sampling, maintenance, checks and GPU holds, without a Prefect server."""

import json
import os
import threading
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import duckdb
import pytest

from inferhouse.flows import deployments, queues
from inferhouse.tasks import attempt, gpus
from inferhouse.tasks.operations import inbox, sampling
from inferhouse.tasks.operations.maintenance import maintain
from inferhouse.warehouse import samples
from inferhouse.warehouse.readers import counts

REQUEST = {"input_length": 600, "hash_ids": [0, 1]}


def test_the_inbox_lands_once_waits_and_sets_bad_files_aside(warehouse, jsonl, tmp_path, sql):
    (folder := tmp_path / "inbox").mkdir()
    (folder / "a.npz").write_text("not counts")
    jsonl([REQUEST] * 2, "inbox/trace.jsonl")
    assert inbox.sweep(folder, warehouse, settle_s=60) == []
    assert len(inbox.sweep(folder, warehouse, settle_s=0)) == 1
    assert "not a readable .npz" in (folder / "set-aside/a.npz.reason.txt").read_text()
    assert inbox.sweep(folder, warehouse, settle_s=0) == []
    jsonl([REQUEST] * 3, "inbox/trace.jsonl")
    inbox.sweep(folder, warehouse, settle_s=0)
    assert sql("SELECT total_requests FROM cache_summary") == [{"total_requests": 3}]


def test_the_inbox_keeps_runs_that_are_not_simply_outgrown(
    warehouse, jsonl, tmp_path, sql, command
):
    (folder := tmp_path / "inbox").mkdir()
    other = REQUEST | {"hash_ids": [7, 8]}

    def after(**files):
        for name, rows in files.items():
            jsonl(rows, f"inbox/{name}.jsonl")
        inbox.sweep(folder, warehouse, settle_s=0)
        return [it["n"] for it in sql("SELECT total_requests AS n FROM cache_summary ORDER BY 1")]

    assert after(latest=[REQUEST], monday=[REQUEST]) == [1]
    assert after(latest=[REQUEST] * 2) == [1, 2]  # Another file still holds the first.
    assert after(latest=[other] * 3) == [1, 2, 3]  # It is rewritten.
    command("label", "latest", "--tag=baseline")
    assert after(latest=[other] * 4) == [1, 2, 3, 4]
    assert after(latest=[other] * 5) == [1, 2, 3, 5]


def test_an_unreadable_leftover_blocks_no_run(warehouse):
    (left := warehouse.layout.root / "staging" / ("a" * 32)).mkdir()
    for name in (".keep", "job.json"):
        (left / name).touch()
    assert (attempt.recover(warehouse), left.exists()) == ([], False)


def test_a_deployment_s_paths_become_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "text.jsonl").touch()
    given = {"model": "~", "source": ["code"], "domain": ["~/text.jsonl"]}
    own = {"name": "n", "entrypoint": "inferhouse.flows.routing.routing"}
    (path := tmp_path / "own.yaml").write_text(
        json.dumps({"deployments": [own | {"parameters": {"params": given}}]})
    )
    assert deployments.gather(path, {})[-1]["parameters"]["params"] == {
        "model": str(tmp_path),
        "source": [str(tmp_path / "code")],
        "domain": [str(tmp_path / "text.jsonl")],
    }


@pytest.fixture
def metrics_server():
    """Its address, and a list of the pages that it will serve."""
    pages = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(pages.pop(0).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", pages
        server.shutdown()


def test_a_real_metrics_page(metrics_server, shared):
    address, pages = metrics_server
    pages.append((shared / "bench" / "vllm_metrics.prom").read_text())
    [row] = sampling.sample(address)
    assert (row["queried_tokens"], row["hit_tokens"], row["accepted_tokens"]) == (650, 384, None)


def test_rates_hold_across_restarts_and_merging(metrics_server, warehouse, sql, catalog):
    address, pages = metrics_server
    start = datetime.now(UTC) - timedelta(3)
    # The second restart is seen only by its start time, since the counters have passed the old.
    for minute, (queries, hits, born) in enumerate(
        [(100, 10, 1), (200, 60, 1), (40, 10, 2), (400, 300, 3)]
    ):
        counters = {
            "prefix_cache_queries_total": queries,
            "prefix_cache_hits_total": hits,
            "generation_tokens_created": born,
        }
        pages.append("".join(f'vllm:{name}{{engine="0"}} {it}\n' for name, it in counters.items()))
        [row] = sampling.sample(address)
        samples.append(warehouse.layout, [row | {"sampled_at": start + timedelta(minutes=minute)}])
    query = "SELECT token_hit_ratio FROM server_rates ORDER BY sampled_at"
    for grace_s in (600, 0):
        samples.tidy(warehouse.layout, grace_s=grace_s)
        assert [row["token_hit_ratio"] for row in sql(query)] == [0.5, 0.25, 0.75]
        with duckdb.connect(catalog, read_only=True) as db:
            assert db.execute(query).fetchall() == [(0.5,), (0.25,), (0.75,)]
    assert {path.name for path in warehouse.layout.samples.glob("2*/*")} == {samples.MERGED}
    samples.tidy(warehouse.layout, keep_days=1)
    assert sql(query) == []


def test_maintenance_spares_baselines_and_live_work(warehouse, command, counts_file, sql):
    for number, options in enumerate([["--name=n"], ["--name=n"], ["--tag=baseline"], []]):
        command("import", counts_file([[number + 1]]), *options)
    (stale := warehouse.layout.root / "staging" / ("a" * 32)).mkdir()
    with warehouse.layout.staging() as live:
        assert maintain(warehouse, None)["expired"] == 0
        assert (live.exists(), stale.exists()) == (True, False)
    maintain(warehouse, keep_days=1e-9)
    assert sql("SELECT tokens FROM expert_counts ORDER BY 1") == [{"tokens": 1}, {"tokens": 3}]
    assert warehouse.snapshot().unindexed == 0


def test_a_slow_drift_is_caught_until_it_is_pinned(command, counts_file):
    for moved, fails in ((0, False), (3, False), (6, True)):
        command("import", counts_file([[50 + moved, 50 - moved]]), "--name=nightly")
        checked = command("check", "nightly", fails=fails)
    assert "expert_load_shift is 0.06, past its limit of 0.05" in checked.out
    command("label", "latest", "--tag=baseline")
    command("import", counts_file([[57, 43]]), "--name=nightly")
    command("check", "nightly")
    assert (
        "imbalance is 1.14" in command("check", "nightly", "--max", "imbalance=1.1", fails=True).out
    )
    assert "no figure" in command("check", "nightly", "--min", "typo=1", fails=True).err


def test_check_holds_a_run_to_its_own_thresholds(command, warehouse, counts_file):
    source = counts.sources(counts_file([[3, 1]]))[0]
    own = {"max": ["imbalance=1.2"]}
    warehouse.land(replace(source, read=lambda stage: replace(source.read(stage), params=own)))
    assert "imbalance is 1.5" in command("check", "latest", fails=True).out
    assert "passed 1 check." in command("check", "latest", "--max", "imbalance=2").out


def test_compare_shows_settings_and_results(command, jsonl):
    before = command("import", jsonl([REQUEST] * 4)).out.strip()
    command("import", jsonl([REQUEST] * 2))
    found = command("compare", before, "latest", "--format=json").json
    assert {"metric": "block_hit_ratio", "before": 0.75, "after": 0.5, "change": -0.25} in found[
        "results"
    ]
    assert [row["setting"] for row in found["settings"]] == ["input_digest"]
    assert "regressed" in command("check", "latest", "--baseline", before, fails=True).out


@pytest.fixture
def four_gpus(tmp_path, monkeypatch):
    lines = "".join(f"echo 'GPU {n}: NVIDIA H100 80GB HBM3 (UUID: GPU-000{n})'\n" for n in range(4))
    (program := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{lines}")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,GPU-0001,2")


@pytest.mark.usefixtures("four_gpus")
def test_jobs_get_visible_gpus_to_themselves():
    assert queues.served_here() == ["default", "any-x2", "any-x3", "h100-x1", "h100-x2", "h100-x3"]
    granted = []

    def wait_for_two():
        with gpus.hold(2) as lease:
            granted.append(lease.env["CUDA_VISIBLE_DEVICES"])

    with gpus.hold(2) as first:
        assert first.env["CUDA_VISIBLE_DEVICES"] == "3,GPU-0001"
        (waiter := threading.Thread(target=wait_for_two)).start()
        time.sleep(0.6)
        assert granted == []
    waiter.join()
    assert granted[0].startswith("2,")
