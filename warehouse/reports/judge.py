"""The judge report."""

from collections.abc import Iterator

from inferhouse.warehouse import text
from inferhouse.warehouse.duck import Row
from inferhouse.warehouse.reports import tables
from inferhouse.warehouse.reports.tables import Section
from inferhouse.warehouse.snapshot import Snapshot
from inferhouse.warehouse.tables.runs import Run

AGREEMENT = ("max_abs_dp", "mean_abs_dp", "p99_abs_dp", "argmax_agreement")
METRICS = "n, top1, top1_ci, kl, kl_ci, tv, tv_ci, brier, brier_ci, ece, ece_ci"
ROUNDING = {"float32": ("max_abs_dp", 1e-3), "16 bits": ("p99_abs_dp", 0.08)}
"""The difference that rounding alone explains."""

SECTIONS = {
    "agreement": Section(
        "Agreement",
        "Differences in option probabilities, between each two engines.",
        f"""
        SELECT engine, other_engine, n, {", ".join(AGREEMENT)}, flips
        FROM judge_pairs
        WHERE {{run}} AND other_{{run}} AND engine > other_engine
        ORDER BY other_engine, engine
        """,
    ),
    "flipped_rows": Section(
        "Flipped rows",
        "Rounding flips near ties, so a wide margin points to a fault. The 50 widest.",
        """
        SELECT engine, row_id, family, other_margin AS reference_margin, margin,
            list_max(abs_dp) AS max_abs_dp, question[:80] AS question
        FROM judge_differences JOIN (SELECT run_id, row_id, question FROM judge_rows)
            USING (run_id, row_id)
        WHERE {run} AND other_{run} AND other_engine = 'reference' AND flipped
        ORDER BY other_margin + margin DESC LIMIT 50
        """,
    ),
    "quality": Section(
        "Quality against labels",
        "Each ci is half of a 95% interval.",
        f"""
        SELECT engine, coalesce('kind ' || kind, 'family ' || family, 'all') AS rows, {METRICS}
        FROM judge_quality WHERE {{run}} AND variant = 'served'
        ORDER BY engine, family NULLS FIRST, kind NULLS FIRST
        """,
    ),
    "temperature": Section(
        "A fitted temperature",
        "Fitted on half of the rows, and scored on the other half.",
        """
        SELECT engine, temperature, variant, quality.n, kl, kl_ci, brier, ece, ece_ci
        FROM judge_quality AS quality JOIN judge_engines USING (run_id, engine)
        WHERE {run} AND variant <> 'served' AND coalesce(kind, family) IS NULL
            AND temperature NOT NULL
        ORDER BY engine, variant
        """,
    ),
    "reliability": Section(
        "Reliability",
        "A calibrated judge is right (support) as often as it is confident.",
        """
        SELECT engine, n, confidence, support
        FROM judge_reliability WHERE {run} AND variant = 'served' ORDER BY engine, bin
        """,
    ),
    "coverage": Section(
        "Accuracy against coverage",
        "Top-1 if the judge answers only its most confident rows.",
        """
        SELECT engine, answered_share, min_confidence, top1
        FROM judge_coverage WHERE {run} ORDER BY engine, answered_share
        """,
    ),
    "position_bias": Section(
        "Position bias",
        "How answers change when the options are rotated.",
        "SELECT * EXCLUDE run_id FROM judge_position_bias WHERE {run} ORDER BY engine",
    ),
    "speed": Section(
        "Speed",
        "Rates leave out loading, compiling and warm-up.",
        "SELECT * EXCLUDE run_id FROM judge_speed WHERE {run} ORDER BY engine",
    ),
}


def measure(db: Snapshot, run: Run) -> Row:
    data: Row = tables.fill(SECTIONS, db, run)
    engines = {it["engine"]: it for it in db.rows("FROM judge_engines")}
    speeds = {it["engine"]: it for it in data["speed"]}
    against = {it["engine"]: it for it in data["agreement"] if it["other_engine"] == "reference"}
    data["within_rounding"] = {
        name: _within_rounding(found, engines[name]["dtype"], engines["reference"]["dtype"])
        for name, found in against.items()
    }
    data["results"] = {
        name: {
            "bundle": run.params.get("model"),
            "split": run.params.get("split"),
            **{key: engine[key] for key in ("n", "load_s", "decide_s")},
            **{key: speeds.get(name, {}).get(key) for key in ("rows_per_s", "prompt_tok_per_s")},
            "metrics": {
                it["rows"]: {key: it[key] for key in METRICS.split(", ")}
                for it in data["quality"]
                if it["engine"] == name
            },
            "vs_hf": {key: against[name][key] for key in AGREEMENT} if name in against else None,
            **{key: value for key, value in engine.items() if key.startswith("mixed_")},
        }
        for name, engine in engines.items()
    }
    return data


def _within_rounding(found: Row, dtype: str, reference_dtype: str | None) -> bool:
    """A reference whose file tells no dtype may have been computed in 16 bits."""
    key, most = ROUNDING["float32" if dtype == reference_dtype == "float32" else "16 bits"]
    return bool(found[key] <= most)


def headline(data: Row) -> str:
    said = []
    for name, trusted in data["within_rounding"].items():
        found = data["results"][name]["vs_hf"]
        verdict = "matches the reference" if trusted else "does NOT match the reference"
        said.append(
            f"{name} {verdict} to within rounding: the best option agrees on "
            f"{found['argmax_agreement']:.1%} of rows, and the largest difference is "
            f"{found['max_abs_dp']:.2g}."
        )
    name, result = list(data["results"].items())[-1]
    if overall := result["metrics"].get("all"):
        said.append(
            f"On {overall['n']:,} labelled rows top-1 is {overall['top1']:.1%} ± "
            f"{overall['top1_ci']:.1%}, and ECE {overall['ece']:.3f}."
        )
    return " ".join([*said, f"{name} answered {text.figure(result['rows_per_s'])} rows/s."])


def sections(data: Row) -> Iterator[str]:
    yield from tables.render(SECTIONS, data)
    if served := data["results"].get("vllm"):
        yield "## vLLM's mixed call"
        yield "Free generations on the base model, in one batch with decisions."
        yield text.facts({key: it for key, it in served.items() if key.startswith("mixed_")})
