"""The speculation study's tables."""

from inferhouse.warehouse.tables.table import Table

PROCESS = {"process": ("VARCHAR", "The log file's name, with #2 and so on after a restart.")}
STEP = {"step": ("BIGINT", "The step, as logged or else the process's nth plan, from 0.")}
K = {"k": ("INTEGER", "Drafts scheduled for a request in a step; 0 includes prefill.")}
REQUEST_STEPS = {"request_steps": ("BIGINT", "Requests, counted once for each step they were in.")}
ROWS = {
    "total_scheduled_rows": ("BIGINT", "Tokens scheduled."),
    "verify_logical_rows": ("BIGINT", "Those of requests with drafts: 1 + k each."),
}
DRAFTS = {
    "verified": ("BIGINT", "Drafts that the model checked."),
    "accepted": ("BIGINT", "Drafts that became part of an answer."),
}

EVENTS = Table(
    "events",
    "One row for each line of a run's event logs. Plan columns are NULL where it holds no plan.",
    {
        "role": ("VARCHAR", "The process's role, as it logged it."),
        "pid": ("BIGINT", "Its process id, which can recur."),
        "event": ("VARCHAR", "The event's name, or (corrupt) for a line kept by --keep-corrupt."),
        "monotonic_s": ("DOUBLE", "Its host's monotonic clock."),
        "payload": ("JSON", "The whole line."),
        **PROCESS,
        "line": ("BIGINT", "The line in the file, from 1."),
        "dp_rank": ("INTEGER", "The data-parallel replica, if logged."),
        **STEP,
        "request_count": ("BIGINT", "Requests in the plan."),
        **ROWS,
        "spec_k_histogram": ("MAP(INTEGER, BIGINT)", "Requests for each k above 0."),
        "ordered_plan_digest": ("VARCHAR", "Digest of the plan in scheduler order."),
        "semantic_plan_digest": ("VARCHAR", "Digest of the plan sorted by request id."),
        "scheduled_dp_metadata": ("JSON", "What the step knew of other replicas."),
    },
)
EVENT_SEGMENTS = Table(
    "event_segments",
    "One row for each range of bytes that an import read from an event log.",
    {
        "file": ("VARCHAR", "The file, within its folder."),
        "start_byte": ("BIGINT", "Where the range starts."),
        "end_byte": ("BIGINT", "Where it ends."),
        "digest": ("VARCHAR", "SHA-256 of the range."),
        "edges": ("VARCHAR", "Digest of the file's first bytes, and of those before end_byte."),
        "lines": ("BIGINT", "Line ends up to end_byte."),
        "plans": ("BIGINT", "Plans up to there."),
        "restarts": ("INTEGER", "Times that the logged step has gone back."),
        "last_step": ("BIGINT", "The last logged step of a plan."),
    },
    indexed=True,
)
SPEC_PROCESSES = Table(
    "spec_processes",
    "One row for each process that logged plans, held against its replica's scheduler.",
    {
        **PROCESS,
        "role": EVENTS.own_columns["role"],
        "dp_rank": EVENTS.own_columns["dp_rank"],
        "replica": ("VARCHAR", "The process whose plans it must see; NULL if that is unknown."),
        "steps": ("BIGINT", "Plans that it logged."),
        **ROWS,
        "compared": ("BIGINT", "Steps that its replica's log also has."),
        "reordered": ("BIGINT", "Of those, the ones with the same requests in another order."),
        "diverged": ("BIGINT", "The ones with another plan."),
        "dp_steps": ("BIGINT", "Steps that give each data-parallel rank's rows."),
        "dp_imbalance": ("DOUBLE", "In those, the busiest rank's rows over the mean, averaged."),
        "dp_uneven_rows": ("BIGINT", "Rows that all ranks lack of the busiest, summed."),
        "dp_pad_rows": ("BIGINT", "Padding rows that the process reported."),
    },
)
SPEC_RANK_FAULTS = Table(
    "spec_rank_faults",
    "One row for each step in which a process did not see its replica's plan.",
    {**PROCESS, **STEP, "fault": ("VARCHAR", "reordered or diverged.")},
)
SPEC_K = Table("spec_k", "One row for each run and draft length.", K | REQUEST_STEPS, indexed=True)
SPEC_TIMELINE = Table(
    "spec_timeline",
    "One row for each run, fiftieth of its steps and draft length.",
    {
        "first_step": ("BIGINT", "The first step of the interval."),
        "start_s": ("DOUBLE", "When that was, from the process's first step."),
        **K,
        **REQUEST_STEPS,
    },
)
SPEC_OUTCOMES = Table(
    "spec_outcomes",
    "A histogram of what happened to a request in a step. A combination can have several rows.",
    {
        "category": ("VARCHAR", "The prompt's category; NULL for imported runs."),
        "decoding": ("BOOLEAN", "False until the request has its first token."),
        "requested_k": ("INTEGER", "The k that the policy asked for."),
        **K,
        **DRAFTS,
        "emitted": ("INTEGER", "Tokens added to the answer."),
        **REQUEST_STEPS,
    },
)
SPEC_TOTALS = Table(
    "spec_totals",
    "One row for each speculation run.",
    {
        "basis": ("VARCHAR", "measured, or derived from one generation without speculation."),
        "events": ("BIGINT", "Lines of event log."),
        "steps": ("BIGINT", "Scheduler steps."),
        **ROWS,
        **DRAFTS,
        "verify_steps": ("BIGINT", "Request-steps that verified drafts."),
        "decode_steps": ("BIGINT", "Request-steps that added tokens after an answer's first."),
        "decode_tokens": ("BIGINT", "The tokens that they added."),
        "wasted_rows": ("BIGINT", "Drafts that were scheduled and not accepted."),
    },
    indexed=True,
)
SPEC_DERIVED = Table(
    "spec_derived",
    "One row for each derived run, category and constant k, whatever the run's own policy.",
    {
        "category": SPEC_OUTCOMES.own_columns["category"],
        **K,
        **DRAFTS,
        **{name: SPEC_TOTALS.own_columns[name] for name in ("decode_steps", "decode_tokens")},
    },
)
SPEC_POINTS = Table(
    "spec_points",
    "One row for each timed batch size, k and repeat, beside an engine with no drafter.",
    {
        "batch_size": ("INTEGER", "Requests kept in flight."),
        "k": ("INTEGER", "Each request's k; 0 is an idle drafter, and NULL the run's policy."),
        "repeat": ("INTEGER", "The measurement, from 0. Each draws its own prompts."),
        "seconds": ("DOUBLE", "Its duration, prefill included."),
        "output_tokens": ("BIGINT", "Tokens generated in that time."),
        "baseline_seconds": ("DOUBLE", "The duration with no drafter."),
        "baseline_output_tokens": ("BIGINT", "The tokens with no drafter."),
        "prompts": ("INTEGER", "Prompts whose answers were compared with the baseline's."),
        "differing_prompts": ("INTEGER", "Those whose answers differ."),
        "first_differing_prompt": ("INTEGER", "The first of them, from 0."),
        "first_differing_token": ("INTEGER", "Where its answer first differs, from 0."),
    },
    indexed=True,
)

TABLES = [
    *(EVENTS, EVENT_SEGMENTS, SPEC_PROCESSES, SPEC_RANK_FAULTS, SPEC_K, SPEC_TIMELINE),
    *(SPEC_OUTCOMES, SPEC_TOTALS, SPEC_DERIVED, SPEC_POINTS),
]
