-- One row for each speculation run.
-- acceptance_rate: Accepted drafts over verified drafts.
-- tokens_per_verify_step: 1 + accepted drafts for each request-step that had drafts: vLLM's mean
--   acceptance length.
-- tokens_per_decode_step: Tokens added for each decoding request-step, those with k = 0 included.

SELECT
    run_id,
    accepted / nullif(verified, 0) AS acceptance_rate,
    1 + accepted / nullif(verify_steps, 0) AS tokens_per_verify_step,
    decode_tokens / nullif(decode_steps, 0) AS tokens_per_decode_step,
    * EXCLUDE run_id
FROM spec_totals
