"""The Speculation page."""

import json
from functools import partial
from typing import Any

import altair as alt
import streamlit as st
from pandas import DataFrame

from inferhouse.dashboard import charts
from inferhouse.dashboard.layout import choose_run
from inferhouse.tasks.speculation import plan
from inferhouse.warehouse import text
from inferhouse.warehouse.reports import speculation


def bars(x: str, x_title: str, y: alt.Y) -> Any:
    return lambda rows: (
        charts.base(rows, 240)
        .mark_bar(color=charts.BLUE)
        .encode(alt.X(f"{x}:O", title=x_title, sort=None).axis(labelAngle=0), y, tooltip=list(rows))
    )


def over_time(rows: DataFrame) -> Any:
    return (
        charts.base(rows, 240)
        .mark_bar()
        .encode(
            alt.X("first_step:O", title="Scheduler step", axis=charts.index_axis(rows.first_step)),
            alt.Y("request_steps:Q", title="Request-steps"),
            alt.Color("k:O", scale=alt.Scale(scheme="viridis")),
            tooltip=charts.tips("first_step", "k", "request_steps", start_s=".1f"),
        )
    )


def speedups(rows: DataFrame) -> Any:
    base = charts.base(rows).encode(
        alt.X("k:O", title="Draft length k").axis(labelAngle=0),
        charts.series("batch_size", "Batch size"),
    )
    y = alt.Y("speedup:Q", title="Speed-up", scale=alt.Scale(zero=False))
    even = charts.base(DataFrame({"speedup": [1]})).mark_rule(color="gray", strokeDash=[4, 4])
    band = base.mark_area(opacity=0.2).encode(
        alt.Y("min_speedup:Q", title="Speed-up"), y2="max_speedup"
    )
    return even.encode(y) + band + base.mark_line(point=True).encode(y, tooltip=list(rows))


shown = choose_run("speculation", "inferhouse run speculation --model MODEL --prompts FILE")
data = shown.measure()
labels = (
    "Acceptance",
    "Tokens / verify step",
    "Tokens / decode step",
    "Verify rows",
    "Wasted rows",
)
shown.opening(
    speculation.headline(data),
    {
        label: (text.figure(data["summary"][key], key), meaning)
        for label, (key, meaning) in zip(labels, speculation.DEFINITIONS.items(), strict=True)
    },
)

panel = partial(shown.section, speculation.SECTIONS, data)
decision = shown.remember(lambda: plan.plan(shown.run, shown.db), "plan")
if decision["measured"]:
    st.subheader("The k to serve with", anchor=False)
    st.markdown(text.markdown(decision["headline"]))
    if decision["speculative_config"]:
        st.code(json.dumps(decision["speculative_config"]), "json", wrap_lines=True)
shown.side_by_side(panel("speedups", speedups if decision["measured"] else None))

accepted = charts.percent("acceptance_rate", "Accepted")
per_step = alt.Y("tokens_per_decode_step:Q", title="Tokens per decoding step")
shown.side_by_side(
    panel("k_distribution", bars("k", "Draft length k", charts.percent("share", "Request-steps"))),
    panel("every_k", bars("k", "Draft length k", per_step), x="k:O", y="tokens_per_decode_step:Q"),
    data["k_over_time"]
    and (
        *speculation.SECTIONS["k_over_time"][:2],
        f"SELECT first_step, start_s, k, request_steps\nFROM spec_timeline\nWHERE {shown.only}",
        over_time,
    ),
)
shown.side_by_side(
    panel(
        "acceptance_by_position",
        bars("position", "Draft position", accepted),
        x="position:O",
        y="acceptance_rate:Q",
    ),
    panel("acceptance_by_category", bars("category", "Category", accepted)),
)
shown.side_by_side(panel("acceptance_by_k"), panel("requested_against_granted"))
for key in ("differences", "ranks", "rank_faults", "data_parallel"):
    shown.side_by_side(panel(key))
shown.provenance()
