"""The speculation report."""

from collections.abc import Iterator

from inferhouse.warehouse import text
from inferhouse.warehouse.duck import Row
from inferhouse.warehouse.reports import tables
from inferhouse.warehouse.reports.tables import Section
from inferhouse.warehouse.snapshot import Snapshot
from inferhouse.warehouse.tables.runs import Run

RATES = """sum(verified)::BIGINT AS verified, sum(accepted)::BIGINT AS accepted,
            sum(accepted) / nullif(sum(verified), 0) AS acceptance_rate"""
SECTIONS = {
    "k_distribution": Section(
        "Draft lengths",
        "Requests in each step, by the drafts that they got. 0 includes prefill.",
        """
        SELECT k, request_steps, request_steps / sum(request_steps) OVER () AS share
        FROM spec_k WHERE {run} ORDER BY k
        """,
    ),
    "k_over_time": Section(
        "Draft lengths over time",
        "By interval of scheduler steps.",
        """
        SELECT first_step, min(start_s) AS start_s, sum(request_steps)::BIGINT AS request_steps,
            sum(k * request_steps) / sum(request_steps) AS mean_k
        FROM spec_timeline WHERE {run} GROUP BY first_step ORDER BY first_step
        """,
    ),
    "requested_against_granted": Section(
        "Requested against granted",
        "Decoding steps only. The drafter's limit or the step's token budget can grant less.",
        """
        SELECT requested_k, sum(request_steps)::BIGINT AS request_steps,
            sum(k * request_steps) / sum(request_steps) AS mean_granted_k,
            sum(if(k = requested_k, request_steps, 0)) / sum(request_steps) AS in_full_share
        FROM spec_outcomes WHERE {run} AND decoding AND requested_k NOT NULL
        GROUP BY requested_k ORDER BY requested_k
        """,
    ),
    "acceptance_by_position": Section(
        "Acceptance by position",
        "A draft is accepted only if all those before it are.",
        """
        SELECT position, verified, accepted, acceptance_rate
        FROM spec_acceptance WHERE {run} ORDER BY position
        """,
    ),
    "acceptance_by_k": Section(
        "Acceptance by k",
        "Over the requests that got each k.",
        f"""
        SELECT k, {RATES}
        FROM spec_acceptance_by WHERE {{run}} GROUP BY k ORDER BY k
        """,
    ),
    "acceptance_by_category": Section(
        "Acceptance by category",
        "Over every position.",
        f"""
        SELECT category, {RATES}
        FROM spec_acceptance_by WHERE {{run}} AND category NOT NULL
        GROUP BY category ORDER BY acceptance_rate DESC
        """,
    ),
    "every_k": Section(
        "If every request had one k",
        "From the same answers. A k pays if its step costs less than this many plain steps.",
        f"""
        SELECT k, sum(decode_tokens) / nullif(sum(decode_steps), 0) AS tokens_per_decode_step,
            {RATES}
        FROM spec_derived WHERE {{run}} GROUP BY k ORDER BY k
        """,
    ),
    "speedups": Section(
        "Speed-up",
        "Output tokens/s over an engine with no drafter. k = 0 is an idle drafter.",
        """
        SELECT batch_size, k, tokens_per_s, speedup, min_speedup, max_speedup
        FROM spec_speedups WHERE {run} ORDER BY batch_size, k
        """,
    ),
    "differences": Section(
        "Answers that differ from the baseline's",
        "Greedy speculation changes an answer only through rounding, or a fault.",
        """
        SELECT batch_size, k, repeat, prompts, differing_prompts, first_differing_prompt,
            first_differing_token
        FROM spec_points WHERE {run} AND differing_prompts > 0 ORDER BY ALL LIMIT 20
        """,
    ),
    "ranks": Section(
        "Ranks",
        "Each process against its replica's scheduler. A reordered step has the same requests in "
        "another order, and a diverged one has another plan.",
        """
        SELECT process, dp_rank, replica, steps, compared, reordered, diverged
        FROM spec_processes WHERE {run} ORDER BY replica, compared NULLS FIRST, process
        """,
    ),
    "rank_faults": Section(
        "Reordered and diverged steps",
        "The first 20.",
        """
        SELECT step, process, fault
        FROM spec_rank_faults WHERE {run} ORDER BY step, process LIMIT 20
        """,
    ),
    "data_parallel": Section(
        "Data parallel",
        "Load is a replica's rows over the mean. Where replicas step together, imbalance is a "
        "step's busiest rank over the mean, and the rows that the others lack become padding.",
        """
        WITH lives AS (
            SELECT replica AS leader, max(COLUMNS('^dp_')),
                max(total_scheduled_rows) FILTER (process = replica) AS total
            FROM spec_processes WHERE {run} AND replica NOT NULL GROUP BY replica
        )
        SELECT min(leader) AS replica, sum(total)::BIGINT AS scheduled_rows,
            scheduled_rows / avg(scheduled_rows) OVER () AS load,
            weighted_avg(dp_imbalance, dp_steps) AS imbalance,
            sum(dp_uneven_rows)::BIGINT AS uneven_rows,
            sum(dp_pad_rows)::BIGINT AS reported_pad_rows
        FROM lives GROUP BY coalesce(dp_rank::VARCHAR, leader)
        QUALIFY count(*) OVER () > 1 OR imbalance NOT NULL OR reported_pad_rows NOT NULL
        ORDER BY replica
        """,
    ),
}
DEFINITIONS = {
    "acceptance_rate": "Accepted drafts over verified drafts, filler drafts included.",
    "tokens_per_verify_step": "1 + accepted, in steps with drafts: vLLM's acceptance length.",
    "tokens_per_decode_step": "Tokens added for each decoding step of a request, k = 0 included.",
    "verify_logical_rows": "Rows of requests with drafts: 1 + k each.",
    "wasted_rows": "Drafts that were scheduled and not accepted.",
}


def measure(db: Snapshot, run: Run) -> Row:
    [summary] = db.rows("SELECT * EXCLUDE run_id FROM spec_summary")
    [(same,)] = db.execute("SELECT bool_and(differing_prompts = 0) FROM spec_points").fetchall()
    return {"summary": summary, "same_output_as_baseline": same, **tables.fill(SECTIONS, db, run)}


def headline(data: Row) -> str:
    summary, ks = data["summary"], data["k_distribution"]
    if not ks:
        return f"None of its {summary['events']:,} events holds a plan with requests."
    mean_k = sum(row["k"] * row["share"] for row in ks)
    total = sum(row["request_steps"] for row in ks)
    said = [f"Over {total:,} request-steps, k averaged {mean_k:.2f}."]
    if summary["verified"]:
        gain = summary["tokens_per_decode_step"]
        said.append(
            f"{summary['acceptance_rate']:.1%} of drafts were accepted"
            + (f", for {gain:.2f} tokens a decoding step." if gain else ".")
        )
    elif summary["verified"] is None:
        said.append("These logs do not record acceptance.")
    if summary["basis"] == "derived":
        said.append("These counts are derived, and nothing was timed.")
    if data["speedups"]:
        best = max(data["speedups"], key=lambda row: (row["k"] != 0, row["speedup"]))
        where = "" if best["k"] is None else f" at best, with k = {best['k']}"
        said.append(f"Speed was {best['speedup']:.2f}x{where} at batch size {best['batch_size']}.")
        same = data["same_output_as_baseline"]
        said.append(
            f"Output {'was the same as' if same else 'differed from that'} without speculation."
        )
    return " ".join(said)


def sections(data: Row) -> Iterator[str]:
    summary = data["summary"]
    yield f"## Totals ({summary['basis']})"
    shown = {"steps": "Scheduler steps.", "total_scheduled_rows": "Tokens scheduled."} | DEFINITIONS
    yield text.table(
        [
            {
                "figure": key.replace("_", " "),
                "value": text.figure(summary[key], key),
                "is": meaning,
            }
            for key, meaning in shown.items()
        ]
    )
    yield from tables.render(SECTIONS, data | {"k_over_time": data["k_over_time"][::5]})
