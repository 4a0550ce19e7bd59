"""Exports of routing runs."""

import json
from pathlib import Path

import numpy as np

from inferhouse.tasks.engine.job import whole
from inferhouse.warehouse.reports.routing import measure
from inferhouse.warehouse.snapshot import Snapshot
from inferhouse.warehouse.tables.runs import Run


def npz(
    db: Snapshot, run: Run, out: Path, category: str | None = None, phase: str | None = None
) -> None:
    """`counts` [layers, experts], `layer_ids` and, where it is known, `total_tokens`."""
    data = measure(db, run, category, phase)
    total = data["balance"]["tokens"]
    with whole(out) as draft, draft.open("wb") as file:
        np.savez_compressed(
            file,
            counts=[layer["tokens"] for layer in data["load"]],
            layer_ids=[layer["layer"] for layer in data["load"]],
            **({"total_tokens": total} if total else {}),
        )


def sglang(
    db: Snapshot, run: Run, out: Path, category: str | None = None, phase: str | None = None
) -> None:
    """For --init-expert-location: `logical_count` with a zero row for each dense layer."""
    rows = {it["layer"]: it["tokens"] for it in measure(db, run, category, phase)["load"]}
    dense = [0] * len(rows[max(rows)])
    with whole(out) as draft:
        draft.write_text(
            json.dumps({"logical_count": [rows.get(n, dense) for n in range(max(rows) + 1)]})
        )


FORMATS = {"npz": npz, "sglang": sglang}
