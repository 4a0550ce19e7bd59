"""A run's counts as the plans take them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferhouse.warehouse import text
from inferhouse.warehouse.duck import Row
from inferhouse.warehouse.errors import InferhouseError
from inferhouse.warehouse.snapshot import Snapshot

Grid = NDArray[np.float64]
"""[layers, experts]"""

HALVES = """
    SELECT prompt_id, row_number() OVER (PARTITION BY category ORDER BY prompt_id) % 2 AS half
    FROM routing_prompts
"""
ONLY_TOTALS = "This run has only totals, so the plan is scored on the counts that it was fitted to."


@dataclass
class Traffic:
    """`halves` splits each category's prompts in two; it is None where there are only totals."""

    layer_ids: list[int]
    phase: str | None
    whole: Grid
    halves: tuple[Grid, Grid] | None

    def score(self, scores: Callable[[Grid, Grid], Row]) -> Row:
        """`scores` of a plan fitted to one grid and tried on another."""
        fitted, tried = self.halves or (self.whole, self.whole)
        return {
            "scored_on": "held-out prompts" if self.halves else "totals",
            **scores(fitted, tried),
        }


def preferred_phase(db: Snapshot) -> str | None:
    """Decoding waits on reading weights, so its counts say most about precision."""
    return "decode" if db.rows("SELECT 1 FROM routing_traffic WHERE phase = 'decode'") else None


def load(
    db: Snapshot,
    phase: str | None = None,
    weights: Mapping[str, float] | None = None,
    value: str = "tokens",
) -> Traffic:
    """`weights` gives categories their shares of the mix, and leaves the others out."""
    within = "($phase IS NULL OR phase = $phase)"
    sizes = dict(
        db.execute(
            f"SELECT category, sum(tokens) FROM expert_counts WHERE {within} GROUP BY 1",
            {"phase": phase},
        ).fetchall()
    )
    if not sizes:
        raise InferhouseError(f"This run has no {phase} counts.")
    if weights and (
        weights.keys() - sizes.keys() or min(weights.values()) < 0 or not any(weights.values())
    ):
        known = ", ".join(map(str, sizes))
        raise InferhouseError(f"Weights must be 0 or more, not all 0, and among: {known}.")
    factors = {
        name: weights.get(name, 0) / size if weights else 1.0 for name, size in sizes.items()
    }
    params = {"phase": phase, "names": list(factors), "factors": list(factors.values())}
    weighed = (
        f"sum({value} * ($factors::DOUBLE[])[list_position($names::VARCHAR[], category)]) AS amount"
    )

    def sums(source: str, half: str) -> Any:
        query = f"SELECT {half} AS half, layer, expert, {weighed} FROM {source} "
        query += f"WHERE {within} GROUP BY 1, 2, 3"
        return db.execute(query, params).fetchnumpy()

    totals, split = (
        sums("expert_counts", "0"),
        sums(f"prompt_expert_counts JOIN ({HALVES}) USING (prompt_id)", "half"),
    )
    layer_ids = np.unique(totals["layer"])
    grids = np.zeros((3, len(layer_ids), totals["expert"].max() + 1))
    for first, found in ((0, totals), (1, split)):
        grids[
            first + found["half"], np.searchsorted(layer_ids, found["layer"]), found["expert"]
        ] = found["amount"]
    halves = (grids[2], grids[1]) if grids[1].any() and grids[2].any() else None
    return Traffic(layer_ids.tolist(), phase, grids[0], halves)


def to_markdown(title: str, plan: Row) -> str:
    score = plan["score"]
    note = ONLY_TOTALS if score.get("scored_on") == "totals" else plan.get("note", "")
    blocks = [f"# {title}", text.markdown(plan["headline"]), text.facts(score), note]
    rows = [text.table(plan["rows"])] if plan.get("rows") else []
    return "\n\n".join(filter(None, [*blocks, *rows, "`--format json` has the whole plan."]))
