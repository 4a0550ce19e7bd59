"""The CollectiveSpec P0 formats: policies, plan summaries and event logs. Standard library only."""

import json
import os
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from pathlib import Path
from typing import Any, Self

from .job import EngineError

SCHEMA = "collectivespec-p0-log-v1"
POLICY_PATH, LOG_DIR = "COLLECTIVESPEC_P0_POLICY_PATH", "COLLECTIVESPEC_P0_LOG_DIR"
POLICIES = ("constant-k", "blake2b-request-static-k")
STEP_RESULT = "step_result"


@dataclass(frozen=True)
class Policy:
    policy: str
    seed: int
    max_k: int
    constant_k: int | None = None
    version: str | None = None

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            fields = json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise EngineError(f"{path}: the policy cannot be read as JSON ({error}).") from error
        if not isinstance(fields, dict):
            raise EngineError(f"{path}: the policy must be a JSON object.")

        def need(field: str, holds: bool, what: str) -> None:
            if not holds:
                found = json.dumps(fields[field]) if field in fields else "missing"
                raise EngineError(f"{path}: {field} must be {what}, and is {found}.")

        name, seed, most, k = map(fields.get, ("policy", "seed", "max_k", "constant_k"))
        need("policy", name in POLICIES, " or ".join(POLICIES))
        need("seed", type(seed) is int, "an integer")
        need("max_k", type(most) is int and most >= 0, "an integer of 0 or more")
        if name == "constant-k":
            need(
                "constant_k", type(k) is int and 0 <= k <= fields["max_k"], "an integer in 0..max_k"
            )
        version = None if fields.get("version") is None else str(fields["version"])
        k = k if name == "constant-k" else None
        return cls(fields["policy"], fields["seed"], fields["max_k"], k, version)

    def k(self, key: str, candidates: int) -> int:
        """The draft length for the request with this key."""
        if candidates < 0:
            raise ValueError(f"There cannot be {candidates} candidate drafts.")
        if self.constant_k is not None:
            return min(self.constant_k, candidates)
        hashed = blake2b(f"{self.seed}|{key}".encode(), digest_size=8).digest()
        return min(int.from_bytes(hashed, "big") % (self.max_k + 1), candidates)


def summarise(tokens: Mapping[str, int], drafts: Mapping[str, Sized]) -> dict[str, Any]:
    """A step's plan, from each request's scheduled tokens and drafts."""
    ks = tuple(map(len, drafts.values()))
    return _summary(tuple(tokens), tuple(tokens.values()), tuple(drafts), ks).copy()


@lru_cache(16)
def _summary(
    names: tuple[str, ...], rows: tuple[int, ...], drafting: tuple[str, ...], ks: tuple[int, ...]
) -> dict[str, Any]:
    """A plan repeats until a request comes or goes."""
    k_of = dict(zip(drafting, ks, strict=True))
    entries = {it: _entry(it, n, k_of.get(it, 0)) for it, n in zip(names, rows, strict=True)}
    histogram = Counter(filter(None, ks))
    return {
        "request_count": len(names),
        "total_scheduled_rows": sum(rows),
        "spec_request_count": len(drafting),
        "spec_k_histogram": {str(k): histogram[k] for k in sorted(histogram)},
        "verify_logical_rows": sum((1 + k) * requests for k, requests in histogram.items()),
        "ordered_plan_digest": _digest(list(entries.values())),
        "semantic_plan_digest": _digest([entries[name] for name in sorted(entries)]),
        "scheduled_dp_metadata": None,
    }


@lru_cache(2**14)
def _entry(request_id: str, rows: int, k: int) -> bytes:
    """A request's entry is the same from step to step, so it is serialised once."""
    entry = {"request_id": request_id, "scheduled_tokens": rows, "spec_k": k}
    return json.dumps(entry, separators=(",", ":")).encode()


def _digest(entries: list[bytes]) -> str:
    return blake2b(b"[%b]" % b",".join(entries), digest_size=16).hexdigest()


class Log:
    """Each event is one unbuffered append, so that a killed process loses none."""

    def __init__(
        self,
        folder: Path,
        role: str,
        policy: Policy | None,
        dp_rank: int,
        encode: Callable[[Any], bytes],
    ) -> None:
        self.encode = encode
        folder.mkdir(parents=True, exist_ok=True)
        self.file = (folder / f"{role}-pid{os.getpid()}.jsonl").open("ab", buffering=0)
        self.constants = {
            "schema_version": SCHEMA,
            "role": role,
            "pid": os.getpid(),
            "policy_version": policy and policy.version,
            "dp_rank": dp_rank,
        }

    def write(self, event: str, **fields: Any) -> None:
        line = {**self.constants, "event": event, "monotonic_s": time.monotonic(), **fields}
        self.file.write(self.encode(line) + b"\n")
