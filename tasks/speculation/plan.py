"""The draft length to serve with."""

import json
import shlex
from itertools import groupby

from inferhouse.warehouse import text
from inferhouse.warehouse.duck import Row
from inferhouse.warehouse.reports import tables
from inferhouse.warehouse.reports.speculation import SECTIONS
from inferhouse.warehouse.snapshot import Snapshot
from inferhouse.warehouse.tables.runs import Run

WORTHWHILE = 1.02


def choose(speedups: list[Row]) -> list[Row]:
    """For each batch size, the fastest k that beat the baseline in every repeat and by 2% on
    average, and otherwise k = 0. The rows are sorted by batch size, and then k from 0.
    """
    chosen = []
    for _, group in groupby(speedups, lambda row: row["batch_size"]):
        idle, *drafting = group
        paying = [it for it in drafting if it["min_speedup"] > 1 and it["speedup"] >= WORTHWHILE]
        chosen.append(max(paying, key=lambda it: it["speedup"], default=idle))
    return chosen


def ranges(chosen: list[Row]) -> list[list[int]]:
    """vLLM's [first batch size, last, k]. A size between two measured ones takes the larger's k.

    >>> ranges([{"batch_size": 1, "k": 4}, {"batch_size": 8, "k": 4}, {"batch_size": 64, "k": 0}])
    [[1, 8, 4], [9, 64, 0]]
    """
    table: list[list[int]] = []
    for k, group in groupby(chosen, lambda row: row["k"]):
        table.append([table[-1][1] + 1 if table else 1, [*group][-1]["batch_size"], k])
    return table


def plan(run: Run, db: Snapshot) -> Row:
    swept = [row for row in db.rows(SECTIONS["speedups"].query(run)) if row["k"] is not None]
    chosen, config = choose(swept), None
    if not swept:
        headline = (
            "This run did not time each k, so it cannot say which pays. "
            "A run with --engine vllm --sweep does."
        )
    elif not any(row["k"] for row in chosen):
        best = max(swept, key=lambda row: row["speedup"] if row["k"] else 0)
        headline = (
            "Speculation does not pay at any batch size measured, so serve without it. The best "
            "was "
            f"{best['speedup']:.2f}x, with k = {best['k']} at batch size {best['batch_size']}."
        )
        chosen = []
    else:
        config = run.engine_settings["speculative_config"] | {
            "num_speculative_tokens": max(row["k"] for row in chosen),
            "num_speculative_tokens_per_batch_size": ranges(chosen),
        }
        headline = " ".join(
            f"At batch size {row['batch_size']}, "
            + (
                f"k = {row['k']} gives"
                if row["k"]
                else "it does not pay, and an idle drafter gives"
            )
            + f" {row['speedup']:.2f}x."
            for row in chosen
        )
    return {
        "headline": headline,
        "run_id": run.run_id,
        "pays": bool(config) if swept else None,
        "choices": chosen,
        "speculative_config": config,
        "measured": swept,
        "every_k": db.rows(SECTIONS["every_k"].query(run)),
    }


def to_markdown(plan: Row) -> str:
    blocks = ["# The k to serve with", text.markdown(plan["headline"])]
    if config := plan["speculative_config"]:
        blocks += [
            text.table(plan["choices"]),
            f"```\n--speculative-config {shlex.quote(json.dumps(config))}\n```",
            "vLLM keeps the last k for larger batches, which were not measured.",
        ]
    shown = {"measured": SECTIONS["speedups"], "every_k": SECTIONS["every_k"]}
    return "\n\n".join([*blocks, *tables.render(shown, plan)])
