"""The dashboard in a real browser."""

import os
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from support import (
    COMMAND,
    ROOT,
    addresses,
    background,
    free_port,
    listening,
    unavailable,
    wait_for,
)

pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        unavailable("no chromium on PATH, and CHROMIUM is not set")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


@pytest.fixture
def page(browser):
    port = free_port()
    with background(COMMAND, "dashboard", "--port", port) as server:
        wait_for(lambda: listening(port))
        url = f"http://127.0.0.1:{port}"
        page = browser.new_page(base_url=url, viewport={"width": 1280, "height": 2400})
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        yield page
        expect(page.get_by_test_id("stException")).to_have_count(0)
        assert addresses(server.pid) == {"127.0.0.1"}
        assert all(it.removeprefix("blob:").startswith(url) for it in requested)
        page.close()


def choose(page, label, option):
    page.get_by_test_id("stSelectbox").filter(has_text=label).get_by_role("combobox").click()
    page.get_by_role("option", name=option).click()


def test_experts_page(page, command, counts_file, tiny_model):
    page.goto("/routing")
    expect(page.get_by_text("There are no routing runs")).to_be_visible()

    counts = np.random.default_rng(0).integers(1, 900, (75, 256))
    command("import", counts_file(counts), "--name", "<b>wide</b>")
    command(
        "run", "routing", "--model", tiny_model("mixtral"), "--max-new-tokens=4", installed=True
    )
    page.reload()
    expect(
        page.get_by_text(command("report", "latest", "--format=json").json["headline"])
    ).to_be_visible()
    expect(page.get_by_test_id("stVegaLiteChart")).to_have_count(4)

    choose(page, "Category", "code")
    choose(page, "Phase", "prefill")
    sliced = command("report", "latest", "--format=json", "--category=code", "--phase=prefill")
    expect(page.get_by_text(sliced.json["headline"])).to_be_visible()

    choose(page, "Run", "<b>wide</b>")
    expect(page.get_by_text("busiest 16 of 256 experts")).to_be_visible()


def test_cache_page(page, command, jsonl):
    command("import", ROOT / "tests/cache/files/aiperf.jsonl", "--name", "served")
    command("import", jsonl({"input_length": 600, "hash_ids": [0, n % 3]} for n in range(9)))
    page.goto("/cache")
    expect(page.get_by_text("An unlimited cache would hit 77.8% of blocks")).to_be_visible()
    expect(page.get_by_role("heading", name="Capacity curve")).to_be_visible()
    choose(page, "Run", "served")
    expect(page.get_by_role("heading", name="Latency against cached share")).to_be_visible()
