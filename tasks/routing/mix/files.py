"""The files of a source folder that may go into a corpus. No other file is ever opened."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pathspec import GitIgnoreSpec

from inferhouse.warehouse.errors import InputError

KINDS = {
    "shell": re.compile(
        r"\.(sh|bash|zsh|fish|service|timer|mk)$|(^|/)(dockerfile[^/]*|makefile|jenkinsfile)$|"
        r"(^|/)(\.github|\.circleci|\.ci)/.*\.ya?ml$|\.gitlab-ci\.yml$|(completions?|init\.d)/[^/.]+$"
    ),
    "code": re.compile(
        r"\.(py|c|cc|cpp|h|hpp|cu|cuh|rs|go|java|kt|js|ts|tsx|rb|swift|cs|sql|lua)$"
    ),
    "log": re.compile(r"\.log$"),
}
VISIBLE_DOT_FOLDERS = (".github", ".circleci", ".ci")
SECRET_NAME = re.compile(
    r"(^|/)(\.env[^/]*|[^/]*\.env|id_(rsa|dsa|ecdsa|ed25519)[^/]*|(secret|credential)s?\.[^/]*)$"
)
SECRET_TEXT = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY|\b(AKIA[0-9A-Z]{16}|(hf|ghp)_[A-Za-z0-9]{30,}|sk-[\w-]{32,})"
)
LARGEST_FILE, FEWEST_CHARACTERS = 2**20, 80

Rules = list[tuple[Path, GitIgnoreSpec]]


@dataclass
class File:
    path: Path
    name: str
    """Its path within its source, which is all that a prompt shows."""
    kind: str

    @cached_property
    def text(self) -> str:
        """Empty if the file is binary, tiny, or holds a key after all."""
        try:
            text = self.path.read_text("utf-8-sig")
        except (UnicodeDecodeError, PermissionError):
            return ""
        usable = (
            len(text) >= FEWEST_CHARACTERS and "\0" not in text and not SECRET_TEXT.search(text)
        )
        return text if usable else ""


def find(source: Path) -> Iterator[File]:
    """In a fixed order, without following links."""
    if not (root := source.expanduser().resolve()).is_dir():
        raise InputError(source, "no such folder.")
    repository = next((it for it in [root, *root.parents] if (it / ".git").exists()), root)
    above = [it for it in reversed(root.parents) if it.is_relative_to(repository)]
    rules = _rules(repository, ".git/info/exclude") + [rule for it in above for rule in _rules(it)]
    return _walk(root, root, rules)


def _rules(folder: Path, name: str = ".gitignore") -> Rules:
    if not (path := folder / name).is_file():
        return []
    return [(folder, GitIgnoreSpec.from_lines(path.read_text("utf-8-sig", "replace").splitlines()))]


def _walk(folder: Path, root: Path, rules: Rules) -> Iterator[File]:
    rules = rules + _rules(folder)
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        path, is_folder = Path(entry), entry.is_dir(follow_symlinks=False)
        name = path.relative_to(root).as_posix()
        verdicts = [
            spec.check_file(f"{path.relative_to(base)}{'/' * is_folder}").include
            for base, spec in rules
        ]
        if next((it for it in reversed(verdicts) if it is not None), False):
            continue
        if is_folder:
            if not entry.name.startswith(".") or entry.name in VISIBLE_DOT_FOLDERS:
                yield from _walk(path, root, rules)
        elif entry.is_file(follow_symlinks=False) and not SECRET_NAME.search(name.lower()):
            kinds = [
                kind for kind, form in KINDS.items() if form.search(f"{root.name}/{name}".lower())
            ]
            if kinds and entry.stat().st_size <= LARGEST_FILE:
                yield File(path, name, kinds[0])
