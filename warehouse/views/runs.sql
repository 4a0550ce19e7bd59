-- One row for each run, with its provenance.

SELECT * EXCLUDE (_part, parts, commits)
FROM internal.heads
WHERE status <> 'deleted'
