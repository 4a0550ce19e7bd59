"""The prefix-cache report."""

import json
from collections.abc import Iterator

from inferhouse.warehouse import text
from inferhouse.warehouse.duck import Row, literal
from inferhouse.warehouse.snapshot import Snapshot
from inferhouse.warehouse.tables.runs import Run

MOST_IDS_SHOWN = 50
DIFFERENCES = (
    "The prediction serves one request at a time, and gives outputs no room. A server hits less "
    "when outputs, partial blocks and requests in flight take blocks from the cache, or when a "
    "request starts before the one that it follows has been computed. It hits more when it serves "
    "requests out of order, or holds a prefix for a request that is still running."
)


def measure(db: Snapshot, run: Run) -> Row:
    [summary] = db.rows("SELECT * EXCLUDE run_id FROM cache_summary")
    [(details,)] = db.execute("SELECT details FROM cache_totals").fetchall()
    [counted] = db.rows("""
        SELECT
            count(*) AS request_metric_rows,
            coalesce(list(request_id ORDER BY request_id) FILTER (NOT completed), []) AS missing,
            count(cached_tokens - predicted_cached_tokens) AS compared,
            count(*) FILTER (cached_tokens < predicted_cached_tokens) AS fewer,
            count(*) FILTER (cached_tokens > predicted_cached_tokens) AS more
        FROM requests
    """)
    total, completed = summary["total_requests"], summary["completed_requests"]
    completion = {
        "total_requests": total,
        "completed_requests": completed,
        "request_metric_rows": counted["request_metric_rows"],
        "missing_latency_request_ids": counted["missing"],
        "is_complete": bool(total and completed == total and not counted["missing"]),
    }
    against_prediction = {
        "measured_cached_tokens": summary["cached_tokens"],
        "predicted_cached_tokens": summary["predicted_cached_tokens"],
        "requests_as_predicted": counted["compared"] - counted["fewer"] - counted["more"],
        "requests_with_fewer": counted["fewer"],
        "requests_with_more": counted["more"],
    }
    return {
        "summary": summary,
        "completion": None if summary["basis"] == "predicted" else completion,
        "against_prediction": against_prediction if counted["compared"] else None,
        "latencies": db.rows("SELECT * EXCLUDE run_id FROM request_latencies"),
        "curve": db.rows(curve_query(run, per_doubling=1)),
        "hottest_prefixes": db.rows(prefixes_query(run)),
        "reuse_over_time": db.rows(timeline_query(run, intervals=10)),
        "replicas": db.rows(replicas_query(run)),
        **json.loads(details),
    }


def curve_query(run: Run, per_doubling: int) -> str:
    """The curve's last point in each step of a logarithmic scale."""
    return f"""
        SELECT rule, capacity_blocks, capacity_tokens, block_hit_ratio, token_hit_ratio
        FROM cache_curve_ratios
        WHERE run_id = {literal(run.run_id)}
        QUALIFY capacity_blocks = max(capacity_blocks) OVER (
            PARTITION BY rule, ceil({per_doubling} * log2(capacity_blocks))
        )
        ORDER BY rule, capacity_blocks
    """


def prefixes_query(run: Run) -> str:
    return f"""
        SELECT prefix_tokens, requests, saved_tokens, first_request_id
        FROM cache_prefixes
        WHERE run_id = {literal(run.run_id)}
        ORDER BY saved_tokens DESC, first_request_id
        LIMIT 10
    """


def timeline_query(run: Run, intervals: int) -> str:
    return f"""
        SELECT min(start_s) AS start_s, min(first_request_id) AS first_request_id,
            sum(requests)::BIGINT AS requests,
            sum(hit_blocks) / nullif(sum(query_blocks), 0) AS block_hit_ratio,
            sum(hit_tokens) / nullif(sum(query_tokens), 0) AS token_hit_ratio
        FROM (
            SELECT *, ntile({intervals}) OVER (ORDER BY start_s, first_request_id) AS part
            FROM cache_timeline
            WHERE run_id = {literal(run.run_id)} AND coalesce(query_blocks, query_tokens) NOT NULL
        )
        GROUP BY part
        ORDER BY part
    """


def replicas_query(run: Run) -> str:
    """Each replica has the run's own capacity."""
    return f"""
        SELECT replicas,
            max(what_if.hit_tokens / trace_tokens) FILTER (routing = 'round-robin')
                AS round_robin_hit_ratio,
            max(what_if.hit_tokens / trace_tokens) FILTER (routing = 'prefix-affine')
                AS prefix_affine_hit_ratio,
            max(imbalance) FILTER (routing = 'round-robin') AS round_robin_imbalance,
            max(imbalance) FILTER (routing = 'prefix-affine') AS prefix_affine_imbalance
        FROM cache_replicas AS what_if
        JOIN cache_totals USING (run_id)
        WHERE run_id = {literal(run.run_id)} AND capacity_blocks IS NOT DISTINCT FROM kv_blocks
        GROUP BY replicas
        ORDER BY replicas
    """


def headline(data: Row) -> str:
    summary = data["summary"]
    ratios = " and ".join(
        f"{summary[f'{unit}_hit_ratio']:.1%} of {name}"
        for unit, name in (("block", "blocks"), ("token", "prompt tokens"))
        if summary[f"{unit}_hit_ratio"] is not None
    )
    size = f"{summary['kv_blocks']:,} blocks" if summary["kv_blocks"] else None
    total = summary["total_requests"]
    if summary["basis"] == "predicted":
        cache = f"An LRU cache of {size}" if size else "An unlimited cache"
        return f"{cache} would hit {ratios}, over {text.counted(total, 'request')}."
    hits = f"The hit ratios are unavailable. {summary['unavailable']}"
    if ratios:
        hits = f"The cache{f' of {size}' if size else ''} hit {ratios}."
    return f"{hits} {summary['completed_requests'] or 0:,} of {total:,} requests finished."


def sections(data: Row) -> Iterator[str]:
    summary = data["summary"]
    yield f"## Hit ratios ({summary['basis']})"
    yield text.table(
        [
            {
                "weighed_by": f"{unit}s",
                "hit_ratio": summary[f"{unit}_hit_ratio"],
                "hits": summary[f"hit_{unit}s"],
                "queried": summary[f"query_{unit}s"],
            }
            for unit in ("block", "token")
        ]
    )
    yield text.facts(
        {
            "unavailable": summary["unavailable"],
            "cached_tokens_by_the_engine's_own_count": summary["cached_tokens"],
            "rows_skipped_for_lack_of_cache_values": summary["skipped_requests"],
            "Frontier's_cache_statistics": data.get("frontier_prefix_cache_statistics"),
        }
    )
    if completion := data["completion"]:
        ids = completion["missing_latency_request_ids"]
        more = [f"and {len(ids) - MOST_IDS_SHOWN:,} more"] * (len(ids) > MOST_IDS_SHOWN)
        listed = {"missing_latency_request_ids": [*map(str, ids[:MOST_IDS_SHOWN]), *more]}
        yield "## Completion"
        yield text.facts(completion | listed | {"clipped_prompts": summary["clipped_requests"]})
    if compared := data["against_prediction"]:
        yield "## Measured against predicted"
        yield text.facts(compared)
        if compared["requests_with_fewer"] or compared["requests_with_more"]:
            yield DIFFERENCES
    yield from memory_sections(data)
    if summary["spec_drafted"]:
        yield "## Speculation"
        yield text.facts({key: summary[key] for key in summary if key.startswith("spec_")})
    for title, note, key in (
        ("Latency", "Over completed requests.", "latencies"),
        ("Capacity curve", "An LRU cache, with requests served one at a time.", "curve"),
        ("Reuse over time", "Hits by interval of arrival.", "reuse_over_time"),
        ("Hottest prefixes", "Saved tokens exclude those of a shorter prefix.", "hottest_prefixes"),
        ("Replicas", "Token hit ratios if each replica had this run's capacity.", "replicas"),
    ):
        if data[key]:
            yield from (f"## {title}", note, text.table(data[key]))


def memory_sections(data: Row) -> Iterator[str]:
    summary, planner = data["summary"], dict(data.get("memory_planner") or {})
    derived = planner.pop("derived", {})
    planner.pop("model_weight_memory_monolithic", None)
    if sizes := text.facts(
        {
            "KV_blocks": summary["kv_blocks"],
            "source": summary["kv_blocks_source"],
            "block_size": summary["block_size"],
            **{f"planner_{key}": value for key, value in planner.items()},
            "derived_from": {key: derived[key] for key in list(derived)[3:]},
            "preemptions": summary["preemptions"],
            "preemptions_of_finished_requests": data.get("preemption_statistics"),
            "allocation_pressure_log_lines": data.get("allocation_pressure_log_line_count"),
        }
    ):
        yield from ("## Memory and pressure", sizes)
    if excerpt := data.get("allocation_pressure_log_excerpt"):
        yield "\n".join(f"> {text.markdown(line)}  " for line in excerpt)
