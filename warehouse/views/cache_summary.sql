-- One row for each cache run. A hit ratio is a ratio of totals, not a mean over requests.
-- block_hit_ratio: Hit blocks over queried blocks.
-- token_hit_ratio: Tokens in hit blocks over prompt tokens.

SELECT
    run_id,
    hit_blocks / nullif(query_blocks, 0) AS block_hit_ratio,
    hit_tokens / nullif(query_tokens, 0) AS token_hit_ratio,
    * EXCLUDE (run_id, details)
FROM cache_totals
