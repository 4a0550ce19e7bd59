import pytest


@pytest.mark.slow
def test_the_demo_runs_real_models(command, sql):
    done = command("demo", installed=True)
    assert "inferhouse dashboard" in done.err
    assert sql("SELECT list(run_id ORDER BY landed_at) AS ids FROM runs WHERE error IS NULL") == [
        {"ids": done.out.split()}
    ]
    [shape] = sql(
        "SELECT layers, experts FROM expert_balance WHERE coalesce(category, phase) IS NULL"
    )
    assert shape == {"layers": 24, "experts": 32}
    # A trained router specialises: code leans on fewer experts than the mix as a whole.
    entropy = "SELECT category, entropy_bits FROM expert_balance WHERE phase = 'prefill'"
    bits = {row["category"]: row["entropy_bits"] for row in sql(entropy)}
    assert bits["code"] < bits[None] - 0.1
