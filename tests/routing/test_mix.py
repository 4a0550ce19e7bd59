"""The corpus builder."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
from support import ROOT

from inferhouse.tasks import models, prompts
from inferhouse.tasks.routing.mix import agent, files

SECRET = "hunter2-" * 20


@pytest.fixture
def source(tmp_path):
    folder = shutil.copytree(
        ROOT / "warehouse", tmp_path / "repo" / "src", ignore=shutil.ignore_patterns("__*")
    )
    shutil.copy(ROOT / "dev", folder / "dev.sh")
    (tmp_path / "repo/.git").mkdir()
    (tmp_path / "repo/.gitignore").write_text("private/\n*.gen.py\n")
    (folder / "private").mkdir()
    for name in (
        "private/a.py",
        "b.gen.py",
        ".env",
        "prod.env",
        "id_rsa",
        "server.key",
        "secrets.py",
    ):
        (folder / name).write_text(SECRET)
    (folder / "linked.py").symlink_to(folder / ".env")
    (folder / "inline.py").write_text(f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}")
    (folder / "binary.c").write_bytes(b"\0" + SECRET.encode())
    return folder


def test_ignored_files_and_secrets_are_never_opened(source, monkeypatch):
    opened, read = [], Path.read_text
    monkeypatch.setattr(
        Path, "read_text", lambda path, *args: opened.append(path) or read(path, *args)
    )
    assert not any(SECRET in file.text for file in files.find(source))
    assert {path.name for path in opened if SECRET in read(path)} == {"inline.py", "binary.c"}


def test_a_mix_is_reproducible_fits_and_reports_what_it_lacks(
    source, command, tiny_model, tmp_path, jsonl
):
    model = tiny_model("mixtral", max_position_embeddings=6000)
    jsonl([{"text": f"Chapter {n}. " * 40} for n in range(9)], "book.jsonl")
    recipe = 'domain = ["book.jsonl"]\n[prompts]\ncode = 5\nagent = 9\ndomain_text = 2'
    recipe += "\n[tokens]\ndomain_text = 900"
    (tmp_path / "recipe.toml").write_text(recipe)
    words = (
        "corpus",
        "--model",
        model,
        "--source",
        source,
        "--recipe",
        tmp_path / "recipe.toml",
        "--out",
    )
    said = command(*words, out := tmp_path / "a.jsonl").err
    command(*words, tmp_path / "b.jsonl")
    assert out.read_bytes() == (tmp_path / "b.jsonl").read_bytes()
    assert "shell has 1 of its 24 prompts" in said
    assert "token share" in said

    read = list(prompts.read(out, models.locate(str(model))))
    assert Counter(it.category for it in read) == Counter(
        code=5, shell=1, agent=9, review=20, domain_text=2, domain_question=12, general=6
    )
    assert max(len(it.token_ids) for it in read) <= 6000
    assert min(len(it.token_ids) for it in read if it.category == "code") > 5990
    for row in map(json.loads, out.read_text().splitlines()):
        if "messages" in row:
            assert 3 <= sum(it["role"] == "tool" for it in row["messages"]) <= 7
            assert row["messages"][-1]["role"] == "assistant"


def test_every_template_renders_every_tool_answer(source, shared, tiny_model):
    found = [file for file in files.find(source) if file.text]
    pools = {kind: [file for file in found if file.kind == kind] for kind in files.KINDS}
    tokenizer = models.locate(str(tiny_model("mixtral"))).tokenizer
    templates = list((shared / "chat_templates").iterdir())
    assert len(templates) == 8
    for template in templates:
        tokenizer.chat_template = template.read_text()
        for seed in range(10):
            row = agent.conversation(pools, str(seed), 5)
            for message in row["messages"][2::2]:
                message["content"] += f"\nMARK{message['tool_call_id']}"
            text = prompts.Entry.model_validate(row).render(tokenizer)
            assert text.count("MARK") == len(row["messages"][2::2]), template.name
            assert row["messages"][-1]["content"] in text
