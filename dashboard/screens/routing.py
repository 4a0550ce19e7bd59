"""The Experts page."""

from functools import partial
from typing import Any

import altair as alt
import streamlit as st
from pandas import DataFrame

from inferhouse.dashboard import charts, plans
from inferhouse.dashboard.layout import choose_run
from inferhouse.warehouse.duck import literal
from inferhouse.warehouse.reports import routing


def coverage(rows: DataFrame) -> Any:
    x = alt.X("top_k:Q", title="Busiest experts kept per layer (k)", scale=alt.Scale(nice=False))
    base = charts.base(rows.assign(even=rows.top_k / len(rows))).encode(x)
    band = base.mark_area(color=charts.BLUE, opacity=0.2).encode(
        charts.percent("min_mass", "Share of the layer's tokens"), y2="max_mass"
    )
    mean = base.mark_line(color=charts.BLUE, point={"size": 20, "color": charts.BLUE}).encode(
        y="mean_mass", tooltip=charts.tips("top_k", mean_mass=".1%", min_mass=".1%", max_mass=".1%")
    )
    return band + base.mark_line(color="gray", strokeDash=[4, 4]).encode(y="even") + mean


def heat_map(rows: DataFrame) -> Any:
    scale = alt.Scale(scheme="viridis", domain=[0, 4], clamp=True)
    legend = alt.Legend(title="Load", labelExpr="datum.value + (datum.value == 4 ? 'x+' : 'x')")
    return charts.grid(rows, alt.Color("relative_load:Q", scale=scale, legend=legend), "tokens")


def settling(rows: DataFrame) -> Any:
    banded = rows.assign(low=rows.mean_mass - rows.error, high=rows.mean_mass + rows.error)
    x = alt.X("tokens:Q", title="Tokens", scale=alt.Scale(type="log", nice=False))
    base = charts.base(banded).encode(x.axis(format="~s", tickCount=5))
    y = alt.Y("low:Q", title=f"Top-{rows.top_k.iloc[0]} mass").axis(format=".1%").scale(zero=False)
    tips = charts.tips(tokens=",", mean_mass=".2%", error=".2%", hot_set_share=".1%")
    line = base.mark_line(color=charts.BLUE, point=True).encode(y="mean_mass", tooltip=tips)
    return base.mark_area(color=charts.BLUE, opacity=0.2).encode(y, y2="high") + line


def overlap(rows: DataFrame) -> Any:
    base = charts.base(rows).encode(
        alt.X("slice:N", title=None).axis(labelAngle=-30, labelOverlap=False),
        alt.Y("other:N", title=None),
    )
    shade = alt.Color(
        "overlap_share:Q", scale=alt.Scale(range=["#f2f7fa", "#56b4e9"], domain=[0, 1]), legend=None
    )
    label = alt.Text("overlap_share:Q", format=".0%")
    return base.mark_rect().encode(shade) + base.mark_text(color="black").encode(label)


def by_layer(field: str, title: str) -> Any:
    return lambda rows: (
        charts.base(rows, height=220)
        .mark_bar(color=charts.BLUE)
        .encode(
            alt.X("layer:O", title="Layer", axis=charts.index_axis(rows.layer)),
            alt.Y(f"{field}:Q", title=title),
            tooltip=charts.tips("layer", **{field: ".2f"}),
        )
    )


def pick(place: Any, column: str, where: str) -> tuple[str | None, str]:
    """The chosen category or phase, and its SQL condition."""
    query = f"SELECT DISTINCT {column} FROM routing_traffic WHERE {column} NOT NULL {where}"
    options = [row[column] for row in shown.rows(f"{query} ORDER BY 1")]
    chosen = place.selectbox(
        column.capitalize(),
        options,
        index=None,
        placeholder="All",
        disabled=not options,
        key=column,
        bind="query-params",
    )
    return chosen, f"AND {column} " + (f"= {literal(chosen)}" if chosen else "IS NULL")


shown = choose_run("routing", "inferhouse run routing --model MODEL --corpus FILE")
category_box, phase_box, _ = st.columns([1, 1, 2])
category, in_category = pick(category_box, "category", "")
phase, in_phase = pick(phase_box, "phase", in_category if category else "")
within = f"WHERE {shown.only} {in_category} {in_phase}"

data = shown.measure(category=category, phase=phase)
balance, mass = data["balance"], data["top_k_mass"][0]
shown.opening(
    routing.headline(data),
    {
        f"Top-{mass['top_k']} mass": (
            f"{mass['mean_mass']:.1%}",
            "The share of a layer's count that its busiest experts hold, averaged over layers.",
        ),
        "Entropy": (
            f"{balance['entropy_bits']:.2f} bits",
            "Of a layer's expert shares, averaged over layers. Even use gives log2(experts).",
        ),
        "Imbalance": (
            f"{balance['imbalance']:.2f}x",
            "A layer's busiest expert over its mean, averaged over layers.",
        ),
        "Never routed": (f"{balance['never_routed']:,}", "Experts that received no token."),
        "Starved": (f"{balance['starved']:,}", "Experts with under a tenth of an even share."),
    },
)

left, right = st.columns([3, 2], gap="large")
curve = f"SELECT top_k, mean_mass, min_mass, max_mass\nFROM expert_slice_coverage\n{within}"
with left:
    shown.panel(
        "Coverage",
        "The line is the mean over layers, and the band their range. Grey is an even router.",
        f"{curve}\nORDER BY top_k",
        coverage,
        {"x": "top_k:Q", "y": "mean_mass:Q"},
    )
with right:
    usual = ", ".join(str(row["top_k"]) for row in data["top_k_mass"])
    shown.panel(
        "Top-k mass",
        "The share of a layer's count that its k busiest experts hold.",
        f"{curve} AND top_k IN ({usual})\nORDER BY top_k",
    )
shown.panel(
    "Load by layer and expert",
    "Each expert's tokens over an even share of its layer's.",
    f"SELECT layer, expert, tokens, relative_load\nFROM expert_load\n{within}\nORDER BY ALL",
    heat_map,
)
shown.side_by_side(
    (
        "Entropy",
        "Lower means that a layer leans on fewer experts.",
        f"SELECT layer, entropy_bits\nFROM expert_layers\n{within}\nORDER BY layer",
        by_layer("entropy_bits", "Entropy (bits)"),
        {"x": "layer:O", "y": "entropy_bits:Q"},
    ),
    (
        "Imbalance",
        "The busiest expert over the layer's mean. 1 is even.",
        f"SELECT layer, imbalance\nFROM expert_layers\n{within}\nORDER BY layer",
        by_layer("imbalance", "Busiest / mean"),
        {"x": "layer:O", "y": "imbalance:Q"},
    ),
)
plans.for_routing(shown, data)
section = partial(shown.section, routing.SECTIONS, data)
shown.side_by_side(section("settling", settling), section("hot_overlap", overlap))
shown.side_by_side(section("shares"))
if data["slices"]:
    shown.panel(
        "By category and phase",
        f"Mass is that of the top {mass['top_k']}. A small slice leaves more experts unused.",
        routing.slices_query(shown.run, mass["top_k"]),
    )
shown.panel(
    "Never-routed and starved experts",
    "Starved experts have some tokens, but under a tenth of an even share.",
    "SELECT layer, expert, state, tokens, relative_load\nFROM expert_load\n"
    f"{within} AND state <> 'active'\nORDER BY tokens, layer, expert",
)
shown.provenance()
