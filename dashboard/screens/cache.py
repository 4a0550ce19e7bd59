"""The Prefix cache page."""

from typing import Any

import altair as alt
import streamlit as st
from pandas import DataFrame

from inferhouse.dashboard import charts, plans
from inferhouse.dashboard.layout import choose_run
from inferhouse.warehouse import text
from inferhouse.warehouse.reports import cache


def curve(rows: DataFrame) -> Any:
    x = alt.X("capacity_tokens:Q", title="Cache size (tokens)", scale=alt.Scale(type="log"))
    lines = (
        charts.base(rows, 320)
        .mark_line(interpolate="step-after")
        .encode(
            x.axis(format="~s", tickCount=5),
            charts.percent("token_hit_ratio", "Token hit ratio"),
            charts.series("rule", "Rule"),
            tooltip=charts.tips("rule", capacity_blocks=",", token_hit_ratio=".1%"),
        )
    )
    if not summary["kv_blocks"]:
        return lines
    tokens = summary["kv_blocks"] * summary["block_size"]
    own = {"capacity_tokens": tokens, "token_hit_ratio": summary["token_hit_ratio"]}
    mark = charts.base(DataFrame([own]), 320).encode(x)
    label = f"this run: {summary['kv_blocks']:,} blocks"
    return (
        lines
        + mark.mark_rule(color="gray", strokeDash=[4, 4])
        + mark.mark_text(text=label, color="gray", align="right", dx=-6, y=4)
        + mark.mark_point(color=charts.GREEN, filled=True, size=110).encode(y="token_hit_ratio:Q")
    )


def over_time(rows: DataFrame) -> Any:
    x, title = (
        ("start_s", "Arrival (s)")
        if rows.start_s.notna().any()
        else ("first_request_id", "Request")
    )
    ratios = rows.rename(columns={"block_hit_ratio": "blocks", "token_hit_ratio": "tokens"})
    return (
        charts.base(
            ratios.melt([x, "requests"], ["blocks", "tokens"], "unit", "hit_ratio").dropna(), 320
        )
        .mark_line(point=len(rows) < 15)
        .encode(
            alt.X(f"{x}:Q", title=title),
            charts.percent("hit_ratio", "Hit ratio"),
            charts.series("unit", "Weighed by"),
            tooltip=charts.tips("unit", "requests", hit_ratio=".1%"),
        )
    )


def against_cached(rows: DataFrame) -> Any:
    base = charts.base(rows).encode(
        alt.X("cached_share:O", title="Cached share of the prompt, from").axis(
            format=".0%", labelAngle=0
        ),
        tooltip=charts.tips("requests", mean_prompt_tokens=",.0f", ttft_p50_s=".3f"),
    )
    spread = base.mark_rule(color=charts.BLUE, strokeWidth=2).encode(
        alt.Y("ttft_p10_s:Q", title="Time to first token (s)"), y2="ttft_p90_s"
    )
    return spread + base.mark_point(color=charts.BLUE, filled=True, size=80).encode(y="ttft_p50_s")


shown = choose_run("cache", "inferhouse run cache --trace FILE")
data = shown.measure()
summary = data["summary"]
finished = bool(data["completion"])
shown.opening(
    cache.headline(data),
    {
        "Block hit ratio": (
            text.figure(summary["block_hit_ratio"], "ratio"),
            "Hit blocks over queried blocks, as a ratio of totals.",
        ),
        "Token hit ratio": (
            text.figure(summary["token_hit_ratio"], "ratio"),
            "Tokens in hit blocks over prompt tokens, as a ratio of totals.",
        ),
        "Finished" if finished else "Requests": (
            text.figure(
                (summary["completed_requests"] or 0) if finished else summary["total_requests"]
            ),
            "Requests that never finish are left out of the ratios.",
        ),
        "KV blocks": (
            text.figure(summary["kv_blocks"] or (None if finished else "Unlimited")),
            "The size of this run's cache.",
        ),
        "Preemptions": (
            text.figure(summary["preemptions"]),
            "Requests put back for lack of blocks.",
        ),
    },
)

shown.side_by_side(
    data["curve"]
    and (
        "Capacity curve",
        "What an LRU cache of each size hits, one request at a time."
        + " The dot is this run." * bool(summary["kv_blocks"]),
        cache.curve_query(shown.run, per_doubling=16),
        curve,
        {"x": "capacity_tokens:Q", "y": "token_hit_ratio:Q", "detail": "rule:N"},
    ),
    data["reuse_over_time"]
    and (
        "Hits over time",
        "By when requests arrived.",
        cache.timeline_query(shown.run, intervals=25),
        over_time,
    ),
)
shown.side_by_side(
    data["latencies"]
    and (
        "Latency",
        "Time to first token, time for each later token, and end to end, in seconds.",
        f"SELECT * EXCLUDE run_id\nFROM request_latencies\nWHERE {shown.only}",
    ),
    data["latencies"]
    and summary["cached_tokens"] is not None
    and (
        "Latency against cached share",
        "The median, with a line from the 10th to the 90th percentile.",
        f"SELECT * EXCLUDE run_id\nFROM cached_latencies\nWHERE {shown.only}",
        against_cached,
    ),
)
if data["curve"]:
    plans.for_cache(shown, summary)
if compared := data["against_prediction"]:
    st.subheader("Measured against predicted", anchor=False)
    st.caption(cache.DIFFERENCES)
    st.markdown(text.facts(compared))
if data["replicas"]:
    shown.panel(
        "Replicas",
        "Token hit ratios if each replica had this run's cache, and the busiest one's load.",
        cache.replicas_query(shown.run),
    )
shown.side_by_side(
    data["hottest_prefixes"]
    and (
        "Hottest prefixes",
        "Saved tokens exclude those of a shorter prefix.",
        cache.prefixes_query(shown.run),
    ),
    data["completion"]
    and data["completion"]["missing_latency_request_ids"]
    and (
        "Unfinished requests",
        "The first 1,000.",
        "SELECT request_id, prompt_tokens, output_tokens, error\nFROM requests\n"
        f"WHERE {shown.only} AND NOT completed\nORDER BY request_id\nLIMIT 1000",
    ),
)
if finished and (memory := list(cache.memory_sections(data))[1:]):
    st.subheader("Memory and pressure", anchor=False)
    st.markdown(memory[0])
    if excerpt := data.get("allocation_pressure_log_excerpt"):
        st.code("\n".join(excerpt), None)
shown.provenance()
