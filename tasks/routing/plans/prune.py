"""Which experts to remove, by REAP saliency (Lasby et al., 2025)."""

import numpy as np
from numpy.typing import NDArray

from inferhouse.tasks.routing.plans import traffic
from inferhouse.tasks.routing.plans.traffic import Grid
from inferhouse.warehouse.duck import Row
from inferhouse.warehouse.errors import InferhouseError
from inferhouse.warehouse.snapshot import Snapshot


def saliency(contributions: Grid, tokens: Grid) -> Grid:
    """The mean, over an expert's tokens, of gate weight times output norm; 0 if it had none."""
    return np.divide(contributions, tokens, out=np.zeros_like(tokens), where=tokens > 0)


def lowest(scores: Grid, count: int) -> NDArray[np.bool_]:
    """Marks each layer's `count` lowest."""
    return scores.argsort(1, kind="stable").argsort(1) < count


def plan(db: Snapshot, share: float, weights: dict[str, float] | None = None) -> Row:
    [(collected, picks)] = db.execute(
        "SELECT count(saliency), (SELECT max(experts_per_token) FROM routing_traffic) "
        "FROM expert_counts"
    ).fetchall()
    if not collected:
        raise InferhouseError(
            "Counts alone are no pruning criterion: a rare expert can matter most. "
            "Run again with --engine torch --saliency."
        )
    tokens, sums = (traffic.load(db, None, weights, value) for value in ("tokens", "saliency"))
    experts = tokens.whole.shape[1]
    if (count := round(share * experts)) > experts - picks or count < 1:
        raise InferhouseError(
            f"--share must prune from 1 to {experts - picks} of a layer's {experts} experts."
        )
    (seen, unseen), (given, later) = (it.halves or (it.whole, it.whole) for it in (tokens, sums))
    score: Row = {"scored_on": "held-out prompts" if tokens.halves else "totals"}
    for name, criterion in (("pruned", saliency(given, seen)), ("least_used", seen)):
        marked, tried = lowest(criterion, count), saliency(later, unseen)
        score[f"{name}_saliency_share"] = float(((tried * marked).sum(1) / tried.sum(1)).mean())
        score[f"{name}_traffic_share"] = float(unseen[marked].sum() / unseen.sum())
    ranking = saliency(sums.whole, tokens.whole)
    return {
        "headline": f"Prune {count} of {experts} experts in each layer. They hold "
        f"{score['pruned_saliency_share']:.1%} of its saliency, where the least used hold "
        f"{score['least_used_saliency_share']:.1%}.",
        "score": score,
        "note": "Saliency predicts the damage. Evaluate the pruned model before you serve it.",
        "layer_ids": tokens.layer_ids,
        "saliency": ranking.tolist(),
        "rows": [
            {"layer": layer, "experts": np.argsort(row, kind="stable")[:count].tolist()}
            for layer, row in zip(tokens.layer_ids, ranking, strict=True)
        ],
    }
