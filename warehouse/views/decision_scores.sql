-- One row for each labelled decision and variant, scored against its target.
-- variant: served (every row, as answered), held out (the half that no temperature was fitted on)
--   or rescaled (that half, at the fitted temperature).
-- confidence: The probability of the chosen option.
-- support: The target's probability of that option.
-- top1: 1 if no option is better by the target, else 0.
-- kl: KL(target || model), in nats, with probabilities floored at 1e-12.
-- tv: Total variation distance.
-- brier: The sum of squared differences.
-- bin: Which of 15 equal bins the confidence is in, from 0.

WITH labelled AS (FROM decisions WHERE target NOT NULL),
variants AS (
    SELECT *, 'served' AS variant FROM labelled
    UNION ALL
    SELECT *, 'held out' FROM labelled WHERE held_out
    UNION ALL
    SELECT * EXCLUDE powers REPLACE ([p / list_sum(powers) FOR p IN powers] AS probs), 'rescaled'
    FROM (
        SELECT labelled.*, [p ** (1 / temperature) FOR p IN probs] AS powers
        FROM labelled JOIN judge_engines USING (run_id, engine)
        WHERE held_out AND temperature NOT NULL
    )
)
SELECT
    run_id,
    engine,
    variant,
    row_id,
    kind,
    family,
    list_max(probs) AS confidence,
    target[list_position(probs, confidence)] AS support,
    (support = list_max(target))::INTEGER AS top1,
    list_sum([t * ln(greatest(t, 1e-12) / greatest(probs[i], 1e-12)) FOR t, i IN target]) AS kl,
    list_sum([abs(t - probs[i]) FOR t, i IN target]) / 2 AS tv,
    list_sum([(t - probs[i]) ** 2 FOR t, i IN target]) AS brier,
    least(14, floor(15 * confidence))::INTEGER AS bin
FROM variants
