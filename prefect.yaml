# Deployments of inferhouse's flows. docs/operations.md says how to use them.
name: inferhouse

# The flows come from the installed package, so workers pull nothing.
pull: []

deployments:
  - name: routing
    description: Count the tokens that each expert of each MoE layer receives.
    entrypoint: inferhouse.flows.routing.routing
    tags: [inferhouse, routing]
    work_pool: &gpu
      name: gpu
      job_variables:
        env:
          DO_NOT_TRACK: "1"

  - name: cache
    description: Find a trace's prefix-cache hits at every capacity, and replay it if asked.
    entrypoint: inferhouse.flows.cache.cache
    tags: [inferhouse, cache]
    work_pool: *gpu

  - name: speculation
    description: Find which draft lengths are accepted, and which pay.
    entrypoint: inferhouse.flows.speculation.speculation
    tags: [inferhouse, speculation]
    work_pool: *gpu

  - name: judge
    description: Hold a judge's fast engines against a plain reference, and against labels.
    entrypoint: inferhouse.flows.judge.judge
    tags: [inferhouse, judge]
    work_pool: *gpu
