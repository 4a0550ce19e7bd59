"""Which experts keep high precision."""

from collections.abc import Sequence

import numpy as np

from inferhouse.tasks.routing.plans.traffic import Grid, Traffic
from inferhouse.warehouse.duck import Row
from inferhouse.warehouse.errors import InferhouseError


def assign(counts: Grid, widths: Sequence[float], mean_bits: float) -> Grid:
    """Each expert's bits [layers, experts], for the least traffic-weighted rounding noise, which
    falls fourfold with each bit. `widths` ascend.

    >>> assign(np.array([[9, 1], [4, 6]]), [4, 8], mean_bits=6).tolist()
    [[8.0, 4.0], [4.0, 8.0]]
    """
    bits = np.array(widths, float)
    costs, gains = np.diff(bits), -np.diff(4.0**-bits)
    shares = (counts / counts.sum(1, keepdims=True)).ravel()
    order = np.argsort(-np.outer(gains / costs, shares).ravel(), kind="stable")
    step, expert = np.divmod(order, shares.size)
    taken = np.cumsum(costs[step]) <= (mean_bits - bits[0]) * shares.size + 1e-6
    chosen: Grid = bits[np.bincount(expert[taken], minlength=shares.size)].reshape(counts.shape)
    return chosen


def expert_weights(config: Row) -> int:
    """Of one expert's three matrices."""
    inner = config.get("moe_intermediate_size") or config.get("intermediate_size")
    if not (inner and config.get("hidden_size")):
        raise InferhouseError("This config.json does not tell an expert's size. Give --mean-bits.")
    return 3 * int(config["hidden_size"]) * int(inner)


def plan(traffic: Traffic, widths: Sequence[float], mean_bits: float, weights: int | None) -> Row:
    widths = sorted(set(widths))
    if len(widths) < 2 or widths[0] <= 0:
        raise InferhouseError("Give --bits two or more widths above 0.")
    if mean_bits < widths[0]:
        raise InferhouseError(
            f"That budget is {mean_bits:.2f} bits a weight, which is under the lowest width."
        )

    bits = assign(traffic.whole, widths, mean_bits)
    top = max(bits.max(), widths[1])

    def scores(fitted: Grid, tried: Grid) -> Row:
        high = assign(fitted, widths, mean_bits) >= top
        return {
            "covered_share": float(tried[high].sum() / tried.sum()),
            "by_chance_share": float(high.mean()),
        }

    score, high = traffic.score(scores), bits == top
    between = [f" Give {(bits == it).sum():,} more {it:g} bits." for it in widths[1:] if it < top]
    return {
        "headline": f"Keep {high.sum():,} of {high.size:,} experts at {top:g} bits. They "
        f"take {score['covered_share']:.1%} of {traffic.phase or 'the'} traffic, where as many "
        f"chosen blindly would take {score['by_chance_share']:.1%}.{''.join(between)}",
        "score": score
        | {
            "mean_bits": float(bits.mean()),
            "experts_gib": weights and float(bits.sum()) * weights / 2**33,
        },
        "layer_ids": traffic.layer_ids,
        "bits": bits.tolist(),
        "rows": [
            {
                "layer": layer,
                "high_precision": int(row.sum()),
                "experts": np.flatnonzero(row).tolist(),
            }
            for layer, row in zip(traffic.layer_ids, high, strict=True)
        ],
    }
