"""The Judge page."""

from functools import partial
from typing import Any

import altair as alt
import streamlit as st
from pandas import DataFrame

from inferhouse.dashboard import charts
from inferhouse.dashboard.layout import choose_run
from inferhouse.warehouse import text
from inferhouse.warehouse.reports import judge

UNIT = alt.Scale(domain=[0, 1])


def reliability(rows: DataFrame) -> Any:
    x = alt.X("confidence:Q", title="Confidence", scale=UNIT).axis(format=".0%", tickCount=5)
    y = charts.percent("support", "How often it was right").scale(UNIT)
    ideal = charts.base(DataFrame({"confidence": [0, 1], "support": [0, 1]}), 320).encode(x, y)
    base = charts.base(rows, 320).encode(x, y, charts.series("engine"))
    dots = base.mark_circle(opacity=1).encode(alt.Size("n:Q", legend=None), tooltip=list(rows))
    return ideal.mark_line(color="gray", strokeDash=[4, 4]) + base.mark_line(strokeWidth=1) + dots


def coverage(rows: DataFrame) -> Any:
    return (
        charts.base(rows, 320)
        .mark_line(point=True)
        .encode(
            alt.X("answered_share:Q", title="Rows answered", scale=UNIT).axis(
                format=".0%", tickCount=5
            ),
            charts.percent("top1", "Top-1").scale(UNIT),
            charts.series("engine"),
            tooltip=charts.tips("engine", answered_share=".0%", min_confidence=".2f", top1=".1%"),
        )
    )


shown = choose_run("judge", "inferhouse run judge --model MODEL --data FILE")
data = shown.measure()
name, result = list(data["results"].items())[-1]
against, overall = result["vs_hf"] or {}, result["metrics"].get("all", {})
shown.opening(
    judge.headline(data),
    {
        "Same best option": (
            text.figure(against.get("argmax_agreement"), "share"),
            f"The share of rows on which {name} and the reference choose alike.",
        ),
        "Largest difference": (
            text.figure(against.get("max_abs_dp")),
            f"In any option's probability, between {name} and the reference.",
        ),
        "Top-1": (
            text.figure(overall.get("top1"), "share"),
            "The share of labelled rows it got right.",
        ),
        "ECE": (text.figure(overall.get("ece")), "The gap between confidence and being right."),
        "Rows a second": (text.figure(result["rows_per_s"]), f"Of {name}, once loaded and warm."),
    },
)
panel = partial(shown.section, judge.SECTIONS, data)
for key in ("agreement", "flipped_rows"):
    shown.side_by_side(panel(key))
shown.side_by_side(
    panel("reliability", reliability),
    panel("coverage", coverage, x="answered_share:Q", y="top1:Q", detail="engine:N"),
)
for key in ("quality", "temperature", "position_bias", "speed"):
    shown.side_by_side(panel(key))
if served := data["results"].get("vllm"):
    st.subheader("vLLM's mixed call", anchor=False)
    st.markdown(text.facts({key: it for key, it in served.items() if key.startswith("mixed_")}))
shown.provenance()
