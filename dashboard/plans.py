"""The plans, with controls."""

import json
from collections.abc import Callable
from typing import Any

import altair as alt
import streamlit as st
from pandas import DataFrame

from inferhouse.dashboard import charts
from inferhouse.dashboard.layout import Shown
from inferhouse.dashboard.tables import table
from inferhouse.tasks import models
from inferhouse.tasks.cache import plan as cache_plan
from inferhouse.tasks.routing.plans import corpus, precision, prune, traffic
from inferhouse.warehouse import text
from inferhouse.warehouse.duck import Row
from inferhouse.warehouse.errors import InferhouseError

IN_URL: Any = {"bind": "query-params"}


def show(shown: Shown, make: Callable[[], Row], *key: object) -> Row | None:
    """A plan's sentence and its download, or why there is none."""
    try:
        plan = shown.remember(make, "plan", *key)
    except InferhouseError as error:
        st.info(text.markdown(str(error)))
        return None
    st.markdown(f"**{text.markdown(plan['headline'])}**")
    if plan.get("score", {}).get("scored_on") == "totals":
        st.caption(traffic.ONLY_TOTALS)
    st.download_button("Download the plan", json.dumps(plan), f"{key[0]}.json", on_click="ignore")
    return plan


def for_routing(shown: Shown, data: Row) -> None:
    st.subheader("Plans", anchor=False)
    kinds = ["Precision", "Placement", "Pruning", "Corpus"]
    kind = st.segmented_control(
        "Plan", kinds, default=kinds[0], required=True, key="plan", **IN_URL
    )
    weights = None if kind == "Corpus" else _weights(data["shares"])
    experts, controls = data["balance"]["experts"], st.container(horizontal=True)
    if kind == "Precision":
        low = controls.number_input("Low bits", 1.0, 16.0, 4.0, 0.5, key="low", **IN_URL)
        high = controls.number_input("High bits", 1.0, 32.0, 8.0, 0.5, key="high", **IN_URL)
        budget = controls.slider(
            "Memory budget (bits a weight)", 1.0, 16.0, 5.0, 0.1, key="bits", **IN_URL
        )

        def fit() -> Row:
            counts = traffic.load(shown.db, traffic.preferred_phase(shown.db), weights)
            return precision.plan(counts, [low, high], budget, None)

        if plan := show(shown, fit, "precision", low, high, budget, weights):
            st.altair_chart(_bits(plan), alt="Each expert's bits")
    elif kind == "Placement":
        from inferhouse.tasks.routing.plans import placement

        gpus = controls.number_input("GPUs", 1, 512, 8, key="gpus", **IN_URL)
        spare = controls.number_input("Spare slots on each", 0, 16, 1, key="spare", **IN_URL)
        shape = gpus, gpus * (-(-experts // gpus) + spare)
        show(
            shown,
            lambda: placement.plan(traffic.load(shown.db, None, weights), *shape),
            "placement",
            shape,
            weights,
        )
    elif kind == "Pruning":
        share = controls.slider("Share to prune", 0.05, 0.75, 0.25, 0.05, key="prune", **IN_URL)
        if plan := show(
            shown, lambda: prune.plan(shown.db, share, weights), "prune", share, weights
        ):
            table(DataFrame(plan["rows"]))
    else:
        tokens = controls.number_input(
            "Tokens for each expert", 1, None, 40, key="tokens", **IN_URL
        )
        share = controls.slider("Share of experts", 0.9, 1.0, 0.99, 0.01, key="reach", **IN_URL)
        if plan := show(
            shown, lambda: corpus.plan(shown.db, tokens, share), "corpus", tokens, share
        ):
            table(DataFrame(plan["rows"]))


def for_cache(shown: Shown, summary: Row) -> None:
    st.subheader("What size of cache?", anchor=False)
    controls, own = st.container(horizontal=True), shown.run.model if shown.run.revision else ""
    blocks = controls.number_input(
        "Blocks", 1, None, summary["kv_blocks"] or 1000, key="blocks", **IN_URL
    )
    [at] = shown.rows(
        "SELECT coalesce(max(token_hit_ratio), 0) AS ratio FROM cache_curve_ratios "
        "WHERE rule = 'vllm' AND capacity_blocks <= $blocks",
        blocks=blocks,
    )
    tokens = blocks * summary["block_size"]
    st.markdown(f"**{blocks:,} blocks hold {tokens:,} tokens, and would hit {at['ratio']:.1%}.**")
    if not own:
        st.caption(f"For GiB: `inferhouse plan cache {shown.run.run_id} --model MODEL`")
        return
    dtype = controls.selectbox("KV dtype", ["auto", "fp8"], key="dtype", **IN_URL)
    gpus = controls.selectbox("Tensor parallel", [1, 2, 4, 8], key="tp", **IN_URL)

    def size() -> Row:
        config = models.locate(own, shown.run.revision).config
        return cache_plan.plan(shown.db, cache_plan.layout(config, dtype, gpus))

    if plan := show(shown, size, "cache", dtype, gpus):
        table(DataFrame(plan["targets"]))


def _weights(shares: list[Row]) -> dict[str, float] | None:
    if len(shares) < 2 or not st.toggle("Weigh the categories anew", key="weigh", **IN_URL):
        return None
    sliders = st.container(horizontal=True)
    return {
        it["category"]: sliders.slider(
            text.markdown(it["category"]),
            0.0,
            1.0,
            round(it["token_share"], 2),
            key=f"weight{n}",
            **IN_URL,
        )
        for n, it in enumerate(shares)
    }


def _bits(plan: Row) -> Any:
    rows = DataFrame(plan["bits"], plan["layer_ids"]).rename_axis(index="layer", columns="expert")
    colour = alt.Color("bits:O", title="Bits", scale=alt.Scale(range=["#c8d7e1", charts.BLUE]))
    return charts.grid(rows.stack().rename("bits").reset_index(), colour, "bits")
