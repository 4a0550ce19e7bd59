"""Each study's headline figures, stored as a run lands so that many runs compare quickly."""

import math

from inferhouse.warehouse import duck
from inferhouse.warehouse.stage import Stage
from inferhouse.warehouse.tables.operations import RUN_FIGURES
from inferhouse.warehouse.tables.runs import Run

# Each query gives wide rows. A column named scope goes before the names of the others.
QUERIES = {
    "routing": [
        """
        SELECT entropy_bits, imbalance, never_routed, tokens / $run_s AS tokens_per_s
        FROM expert_balance WHERE category IS NULL AND phase IS NULL
        """,
        """
        SELECT max(mean_mass) FILTER (top_k = own_k) AS top_k_mass,
            max(mean_mass) FILTER (top_k = 16) AS top_16_mass
        FROM expert_coverage, (SELECT max(experts_per_token) AS own_k FROM routing_traffic)
        """,
    ],
    "speculation": [
        "SELECT acceptance_rate, tokens_per_decode_step FROM spec_summary",
        "SELECT sum(k * request_steps) / sum(request_steps) AS mean_k FROM spec_k",
        "SELECT sum(diverged) AS diverged_steps FROM spec_processes",
        "SELECT max(speedup) AS best_speedup, geomean(tokens_per_s) AS tokens_per_s "
        "FROM spec_speedups",
    ],
    "judge": [
        "SELECT engine AS scope, argmax_agreement, max_abs_dp, p99_abs_dp FROM judge_agreement",
        """
        SELECT engine AS scope, top1, ece FROM judge_quality
        WHERE variant = 'served' AND kind IS NULL AND family IS NULL
        """,
        "SELECT engine AS scope, rows_per_s FROM judge_speed WHERE engine <> 'reference'",
    ],
    "cache": [
        """
        SELECT block_hit_ratio, token_hit_ratio,
            completed_requests / total_requests AS completed_share
        FROM cache_summary
        """,
        "SELECT metric AS scope, p50_s, p99_s FROM request_latencies",
        # A source may list a sample of its requests, or none.
        """
        SELECT if(listed = total_requests, tokens, (details ->> 'output_tokens')::BIGINT) / $run_s
            AS tokens_per_s
        FROM cache_totals, (
            SELECT count(*) AS listed, sum(output_tokens) FILTER (completed) AS tokens FROM requests
        )
        """,
    ],
}


def write(stage: Stage, run: Run) -> None:
    figures = []
    stage.define(" ".join(QUERIES[run.study]))
    for query in QUERIES[run.study]:
        found = stage.db.execute(query.replace("$run_s", f"{run.run_s or 'NULL'}"))
        for row in duck.rows(found):
            scope = f"{row.pop('scope')}." if "scope" in row else ""
            known = {name: it for name, it in row.items() if it is not None and math.isfinite(it)}
            figures += [{"metric": scope + name, "value": float(it)} for name, it in known.items()]
    if figures:
        stage.write_rows(RUN_FIGURES, figures)
