import hashlib
import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferhouse.tasks.engine import p0
from inferhouse.tasks.engine.job import EngineError


def test_known_answers(shared):
    known = json.loads((shared / "events" / "known_answers.json").read_text())
    for group in known["requested_k"]:
        policy = p0.Policy(**group["policy"])
        for case in group["cases"]:
            assert policy.k(case["request_id"], case["candidates"]) == case["k"]
    for plan in known["plans"]:
        tokens = dict(plan["num_scheduled_tokens"])
        drafts = plan["scheduled_spec_decode_tokens"]
        assert p0.summarise(p0.Plan.of(tokens, drafts)) == plan["summary"]


@given(st.dictionaries(st.text(max_size=3), st.integers(0, 3), max_size=6))
def test_digests_follow_their_definition(ks):
    def digest(entries):
        text = json.dumps(entries, sort_keys=True, separators=(",", ":"))
        return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()

    entries = [{"spec_k": k, "request_id": key, "scheduled_tokens": k + 1} for key, k in ks.items()]
    drafts = {key: [0] * k for key, k in ks.items() if k}
    plan = p0.summarise(p0.Plan.of({key: k + 1 for key, k in ks.items()}, drafts))
    assert plan["ordered_plan_digest"] == digest(entries)
    assert plan["semantic_plan_digest"] == digest(sorted(entries, key=lambda it: it["request_id"]))


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"policy": "random"}, "policy"),
        ({"seed": True}, "seed"),
        ({"max_k": -1}, "max_k"),
        ({"max_k": 2.0}, "max_k"),
        ({"constant_k": 5}, "constant_k"),
        ({"constant_k": None}, "constant_k"),
    ],
)
def test_a_bad_policy_names_its_field(change, field, jsonl):
    path = jsonl([{"policy": "constant-k", "seed": 0, "max_k": 4, "constant_k": 2} | change])
    with pytest.raises(EngineError, match=f"rows.jsonl: {field} must be"):
        p0.Policy.load(path)


@pytest.mark.parametrize("end", ["", "time.sleep(1); os.kill(os.getpid(), 9)"])
def test_noted_events_reach_the_file_when_a_process_exits_or_hangs(end, tmp_path):
    script = f"""if True:
        import json, os, pathlib, time
        from inferhouse.tasks.engine import p0
        log = p0.Log(pathlib.Path(), "worker", None, 0, lambda it: json.dumps(it).encode())
        for step in range(3000):
            log.note("execute", dict, [("step", step)])
            time.sleep(1e-5)
        {end}
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path)
    [log] = tmp_path.glob("worker-pid*.jsonl")
    assert [json.loads(line)["step"] for line in log.open()] == list(range(3000))
