"""A vLLM extension that gives each request its own draft length, and logs every step.

`Scheduler` is a `scheduler_cls` and `Worker` a `worker_extension_cls`. They take the policy and
the log folder from the environment, and either can be left unset.
"""

import os
import re
import time
from collections import deque
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler as SyncScheduler

from . import p0
from .job import EngineError

# vLLM's own warm-up requests are named so, and ours too.
WARM_UP = "_warmup_"
RANDOM_SUFFIX = re.compile(r"-[0-9a-f]{8}$")


def _policy() -> p0.Policy | None:
    return p0.Policy.load(Path(path)) if (path := os.environ.get(p0.POLICY_PATH)) else None


def _log(role: str, config: Any) -> p0.Log | None:
    if not (folder := os.environ.get(p0.LOG_DIR)):
        return None
    # vLLM brings msgspec, which encodes a step's result several times faster than json does.
    rank = config.parallel_config.data_parallel_index
    return p0.Log(Path(folder), role, _policy(), rank, msgspec.json.encode)


def _plan(output: Any) -> dict[str, Any] | None:
    """None for a step that runs nothing, or only warms up."""
    if all(name.startswith(WARM_UP) for name in output.num_scheduled_tokens):
        return None
    return p0.summarise(output.num_scheduled_tokens, output.scheduled_spec_decode_tokens)


@dataclass(slots=True)
class Wish:
    key: str
    k: int


class Overlay(SyncScheduler):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.p0_policy, self.p0_log = _policy(), _log("scheduler", self.vllm_config)
        if self.p0_policy and self.p0_policy.max_k and not self.num_spec_tokens:
            raise EngineError("The policy's max_k asks for drafts, and speculation is off.")
        self.p0_step, self.p0_idle_at = 0, 0.0
        self.p0_in_flight: deque[tuple[Any, int, float, list[Any]]] = deque()
        # Without this table vLLM pads some new requests with drafts that escape any cap.
        if not getattr(self, "dynamic_sd_lookup", None):
            self._draft_at_most(self.num_spec_tokens)

    def _draft_at_most(self, k: int) -> None:
        self.dynamic_sd_lookup = [k] * (self.scheduler_config.max_num_seqs + 1)

    def add_request(self, request: Any) -> None:
        """vLLM's request ids are random, so a policy hashes `p0_key`, or the id less its suffix."""
        extra = getattr(request.sampling_params, "extra_args", None) or {}
        key = str(extra.get("p0_key", RANDOM_SUFFIX.sub("", request.request_id)))
        k = self.p0_policy.k(key, self.p0_policy.max_k) if self.p0_policy else self.num_spec_tokens
        if "p0_sweep_k" in extra and self.vllm_config.additional_config.get("p0_sweep"):
            # The drafter stops at k too, so that a point costs what serving with that k would.
            self._draft_at_most(k := extra["p0_sweep_k"])
        request.p0_wish = Wish(key, k)
        super().add_request(request)

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        started = time.monotonic()
        for request in self.running:
            if len(request.spec_token_ids) > request.p0_wish.k:
                # A new list, since async scheduling shares one among requests.
                request.spec_token_ids = request.spec_token_ids[: request.p0_wish.k]
        output = super().schedule(*args, **kwargs)
        if self.p0_log and (plan := _plan(output)):
            self.p0_log.write("schedule", step=self.p0_step, **plan)
            requests = [self.requests[name] for name in output.num_scheduled_tokens]
            self.p0_in_flight.append((output, self.p0_step, started, requests))
            self.p0_step += 1
        return output

    def update_from_output(self, scheduled: Any, ran: Any, *args: Any, **kwargs: Any) -> Any:
        if not (self.p0_log and self.p0_in_flight and self.p0_in_flight[0][0] is scheduled):
            return super().update_from_output(scheduled, ran, *args, **kwargs)
        _, step, started, requests = self.p0_in_flight.popleft()
        names, drafts = scheduled.num_scheduled_tokens, scheduled.scheduled_spec_decode_tokens
        before = [request.num_output_tokens for request in requests]
        lengths = dict(zip(ran.req_ids, map(len, ran.sampled_token_ids or ()), strict=False))

        result = super().update_from_output(scheduled, ran, *args, **kwargs)

        ks = [len(drafts.get(name, ())) for name in names]
        emitted = [it.num_output_tokens - had for it, had in zip(requests, before, strict=True)]
        # Drafts past a stop token are not accepted, and an ended request verifies nothing.
        accepted = [n and min(n, lengths[name] - 1) for name, n in zip(names, emitted, strict=True)]
        # Under async scheduling a step starts when the one before it ends.
        started, self.p0_idle_at = max(started, self.p0_idle_at), time.monotonic()
        self.p0_log.write(
            p0.STEP_RESULT,
            step=step,
            duration_s=self.p0_idle_at - started,
            keys=[request.p0_wish.key for request in requests],
            requested_k=[request.p0_wish.k for request in requests],
            k=ks,
            verified=[n and k for k, n in zip(ks, emitted, strict=True)],
            accepted=accepted,
            emitted=emitted,
            decoding=[had > 0 for had in before],
        )
        return result


class AsyncOverlay(Overlay, AsyncScheduler):  # type: ignore[misc]
    pass


class Scheduler:
    """Becomes the overlay that fits: a sync scheduler under async scheduling never speculates."""

    def __new__(cls, vllm_config: Any, **kwargs: Any) -> Any:
        fitting = AsyncOverlay if vllm_config.scheduler_config.async_scheduling else Overlay
        return fitting(vllm_config=vllm_config, **kwargs)


class Worker:
    model_runner: Any
    vllm_config: Any
    rank: int

    def init_worker_extension(self) -> None:
        if not (log := _log("worker", self.vllm_config)):
            return
        runner, execute, steps = self.model_runner, self.model_runner.execute_model, count()

        def logged(scheduled: Any, *args: Any, **kwargs: Any) -> Any:
            plan = None if kwargs.get("dummy_run") else _plan(scheduled)
            result = execute(scheduled, *args, **kwargs)
            if plan:
                plan["scheduled_dp_metadata"] = _dp_metadata(runner.execute_model_state)
                log.write("execute", step=next(steps), rank=self.rank, **plan)
            return result

        runner.execute_model = logged


def _dp_metadata(state: Any) -> dict[str, Any] | None:
    """Only the replicas of an MoE model step together."""
    if not (state and state.dp_sync_state):
        return None
    batch = state.input_batch
    return {
        "num_tokens_across_dp": state.dp_sync_state.num_tokens_across_dp.tolist(),
        "num_pad_tokens": int(batch.num_tokens_after_padding - batch.num_tokens),
        "all_decode": not batch.has_prefill,
        "all_prefill": bool(batch.is_prefilling_np.all()),
    }
