"""The routing report."""

from bisect import bisect
from collections.abc import Iterator, Sequence

from inferhouse.warehouse import text
from inferhouse.warehouse.duck import Row, literal
from inferhouse.warehouse.errors import InferhouseError
from inferhouse.warehouse.reports import tables
from inferhouse.warehouse.reports.tables import Section
from inferhouse.warehouse.snapshot import Snapshot
from inferhouse.warehouse.tables.runs import Run

SLICE = "category IS NOT DISTINCT FROM $category AND phase IS NOT DISTINCT FROM $phase"
USUAL_TOP_K = (16, 32, 64)
SHADES, SHADE_LIMITS = "·░▒▓█", (0.1, 0.5, 1.5, 3)
SECTIONS = {
    "shares": Section(
        "The mix",
        "Each category's share of the prompts, and of their tokens.",
        """
        SELECT category, prompts, prompts / sum(prompts) OVER () AS prompt_share,
            tokens, tokens / sum(tokens) OVER () AS token_share
        FROM routing_traffic WHERE {run} AND phase = 'prefill' ORDER BY tokens DESC
        """,
    ),
    "settling": Section(
        "Is it enough?",
        "Top-k mass as tokens grow. 95% of resamples of the prompts stay within the error, and "
        "keep that share of the hot set on average.",
        "SELECT * EXCLUDE run_id FROM routing_settling WHERE {run} ORDER BY tokens",
    ),
    "hot_overlap": Section(
        "Hot sets",
        "How much of the busiest quarter of experts two slices share. Chance gives 25%.",
        """
        SELECT coalesce(category, phase) AS slice, coalesce(other_category, other_phase) AS other,
            overlap_share
        FROM expert_hot_overlap
        WHERE {run} AND other_{run} AND slice < other
            AND (coalesce(phase, other_phase) IS NULL OR coalesce(category, other_category) IS NULL)
        ORDER BY ALL
        """,
    ),
}


def measure(
    db: Snapshot,
    run: Run,
    category: str | None = None,
    phase: str | None = None,
    top_k: Sequence[int] = (),
) -> Row:
    def sliced(columns: str, view: str, rest: str = "") -> list[Row]:
        query = f"SELECT {columns} FROM {view} WHERE {SLICE} {rest}"
        return db.rows(query, category=category, phase=phase)

    traffic = db.rows("SELECT * EXCLUDE run_id FROM routing_traffic")
    own = "* EXCLUDE (run_id, category, phase)"
    if not (curve := sliced(own, "expert_slice_coverage", "ORDER BY top_k")):
        raise _no_such_slice(db, run)
    picks = traffic[0]["experts_per_token"]
    if top_k and not 1 <= min(top_k) <= max(top_k) <= len(curve):
        raise InferhouseError(f"--top-k must be from 1 to {len(curve)}, the number of experts.")
    usual = {k for k in (picks, *USUAL_TOP_K) if k and k <= len(curve)}
    shown = sorted(top_k or usual or [1])
    load = sliced(
        "layer, list(tokens ORDER BY expert) AS tokens, "
        "list(relative_load ORDER BY expert) AS relative_load",
        "expert_load",
        "GROUP BY layer ORDER BY layer",
    )
    return {
        "category": category,
        "phase": phase,
        "experts_per_token": picks,
        "balance": sliced(own, "expert_balance")[0],
        "top_k_mass": [curve[k - 1] for k in shown],
        "coverage": curve,
        "layers": sliced(own, "expert_layers", "ORDER BY layer"),
        "load": load,
        "cold_experts": sliced(
            "layer, state, list(expert ORDER BY expert) AS experts",
            "expert_load",
            "AND state <> 'active' GROUP BY ALL ORDER BY layer, state",
        ),
        "traffic": traffic,
        **tables.fill(SECTIONS, db, run),
        "slices": db.rows(slices_query(run, shown[0])),
    }


def _no_such_slice(db: Snapshot, run: Run) -> InferhouseError:
    slices = db.rows("SELECT category || ' ' || phase AS name FROM routing_traffic")
    held = ", ".join(row["name"] or "only totals" for row in slices)
    return InferhouseError(f"Run {run.run_id} has no such category and phase. It has {held}.")


def slices_query(run: Run, top_k: int) -> str:
    """Each category and phase side by side, and each phase as a whole."""
    return f"""
        SELECT coalesce(balance.category, '(all)') AS category, phase, tokens,
            mean_mass, min_mass, max_mass, entropy_bits, imbalance, never_routed, starved
        FROM expert_balance AS balance
        JOIN expert_slice_coverage AS coverage USING (run_id, phase)
        WHERE run_id = {literal(run.run_id)} AND top_k = {top_k}
            AND coverage.category IS NOT DISTINCT FROM balance.category
        ORDER BY phase DESC, balance.category NULLS FIRST
    """


def headline(data: Row) -> str:
    balance, mass = data["balance"], data["top_k_mass"][0]
    enough = next(row["top_k"] for row in data["coverage"] if row["mean_mass"] >= 0.9)
    kind = "".join(f"{data[key]} " for key in ("category", "phase") if data[key])
    over = f"Over {balance['tokens']:,} {kind}tokens, the" if balance["tokens"] else "The"
    return (
        f"{over} busiest {mass['top_k']} of {balance['experts']} experts take "
        f"{mass['mean_mass']:.1%} of a layer's traffic, and {enough} take 90%. "
        f"Across {balance['layers']} layers, {balance['never_routed']:,} experts were never "
        f"routed to and {balance['starved']:,} are starved."
    )


def sections(data: Row) -> Iterator[str]:
    yield "## Top-k mass"
    yield "The share of a layer's count that its k busiest experts hold, over layers."
    yield text.table(data["top_k_mass"])

    yield "## Coverage curve"
    curve = data["coverage"]
    steps = sorted({0, *range(len(curve) - 1, 0, -max(1, len(curve) // 16))})
    yield _code(
        f"top {row['top_k']:>4} {row['mean_mass']:7.1%} {'█' * round(50 * row['mean_mass'])}"
        for row in (curve[step] for step in steps)
    )

    if data["slices"]:
        yield "## By category and phase"
        yield f"Mass is that of the top {data['top_k_mass'][0]['top_k']}."
        yield text.table(data["slices"])

    yield from tables.render(SECTIONS, data)

    yield "## Load by layer and expert"
    limits = zip(SHADES[:-1], SHADE_LIMITS, strict=True)
    legend = ", ".join(f"{shade} under {limit}x" for shade, limit in limits)
    yield f"Each expert against an even share: {legend}, {SHADES[-1]} more."
    yield _code(
        f"layer {row['layer']:>3} "
        + "".join(SHADES[bisect(SHADE_LIMITS, load)] for load in row["relative_load"])
        for row in data["load"]
    )

    yield "## Balance by layer"
    yield "Imbalance is the busiest expert over the mean. Starved is under 0.1x an even share."
    yield text.table(data["layers"])

    yield "## Never-routed and starved experts"
    yield text.table(data["cold_experts"])


def _code(lines: Iterator[str]) -> str:
    return "\n".join(["```", *lines, "```"])
