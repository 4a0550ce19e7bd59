"""Inputs for the demo, made from the built-in corpus."""

import json
import random
from collections.abc import Iterable, Iterator
from pathlib import Path

from inferhouse.tasks.routing.job import BUILT_IN_CORPUS
from inferhouse.warehouse.duck import Row
from inferhouse.warehouse.readers.files import json_lines

SYSTEM = (
    "You review documents for an engineering team. Answer from the document alone, quote the "
    "lines that you rely on, and say so when it does not hold the answer."
)
FOLLOW_UPS = (
    "Sum it up in one sentence.",
    "Who is it written for?",
    "What would a newcomer find hardest in it?",
    "Is anything in it wrong or risky?",
    "Suggest one improvement.",
)


def documents() -> list[Row]:
    return [row for _, row in json_lines(BUILT_IN_CORPUS) if "text" in row]


def chats() -> Iterator[Row]:
    """Interleaved chats, in which each turn repeats the system prompt, a document and the
    questions so far.
    """
    open_chats = [[SYSTEM, row["text"]] for row in documents() * 2]
    shuffler = random.Random(0)
    turns = open_chats * len(FOLLOW_UPS)
    shuffler.shuffle(turns)
    for chat in turns:
        chat.append(shuffler.choice([ask for ask in FOLLOW_UPS if ask not in chat]))
        yield {"turns": ["\n\n".join(chat)]}


def write(rows: Iterable[Row], path: Path) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
