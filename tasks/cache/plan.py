"""How much KV memory to buy."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from inferhouse.warehouse import text
from inferhouse.warehouse.duck import Row
from inferhouse.warehouse.errors import InferhouseError
from inferhouse.warehouse.snapshot import Snapshot

SHARES = (80, 90, 95, 100)
BYTES = {"fp8": 1, "float16": 2, "bfloat16": 2, "float32": 4}
KV_HEADS = ("num_key_value_heads", "num_kv_heads", "multi_query_group_num", "num_attention_groups")
UNSIZED = {
    "Mamba or linear attention": (
        *("mamba_d_state", "ssm_state_size", "state_size", "hybrid_override_pattern"),
        *("linear_attn_config", "full_attention_interval", "linear_num_value_heads"),
    ),
    "convolution layers": ("full_attn_idxs",),
    "chunked or windowed attention": ("attention_chunk_size", "attention_window_size"),
    "a sparse-attention indexer": ("index_topk", "compress_ratios"),
    "layers that share or vary their KV": ("num_kv_shared_layers", "block_configs", "use_cla"),
    "cross attention": ("cross_attention_layers", "is_encoder_decoder"),
}


@dataclass
class Layout:
    attention: str
    layers: int
    elements: int
    """For one token, in one layer, on one GPU."""
    dtype: str
    gpus: int

    @property
    def bytes_per_token(self) -> int:
        return self.layers * self.elements * BYTES[self.dtype]


def layout(config: Row, dtype: str = "auto", tensor_parallel: int = 1) -> Layout:
    """How a model's config.json lays KV out. Every layer must keep every token."""
    unsized = [name for name, keys in UNSIZED.items() if any(map(config.get, keys))]
    if kinds := config.get("layer_types"):
        unsized += sorted(set(kinds) - {"full_attention", "attention"})
    elif config.get("sliding_window") and config.get("use_sliding_window", True):
        unsized.append("sliding_attention")
    if unsized:
        raise InferhouseError(
            f"This model has {', '.join(unsized)}, so a token has no one size in its cache. "
            "The run's report gives the capacities in tokens."
        )
    if dtype == "auto":
        quantised = config.get("quantization_config") or {}
        in_fp8 = quantised.get("kv_cache_scheme") or quantised.get("kv_cache_quant_algo") == "FP8"
        dtype = "fp8" if in_fp8 else "bfloat16"
    try:
        layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
        if heads % tensor_parallel:
            raise InferhouseError(
                f"{heads} attention heads do not split over {tensor_parallel} GPUs."
            )
        if config.get("kv_lora_rank"):
            # Each GPU keeps the whole latent.
            latent = config["kv_lora_rank"] + config["qk_rope_head_dim"]
            return Layout("MLA", layers, latent, dtype, tensor_parallel)
        shared = next(filter(None, map(config.get, KV_HEADS)), heads)
        if config.get("multi_query") and not config.get("new_decoder_architecture"):
            shared = 1
        key = config.get("head_dim") or config.get("kv_channels") or config["hidden_size"] // heads
    except KeyError as error:
        raise InferhouseError(
            f"The model's config.json has no {error}, so its KV cannot be sized."
        ) from error
    elements = math.ceil(shared / tensor_parallel) * (key + (config.get("v_head_dim") or key))
    return Layout("GQA" if shared < heads else "MHA", layers, elements, dtype, tensor_parallel)


def reaching(hits: NDArray[np.int64], percent: int) -> int:
    """The first point of a curve's `hits` [points] that has `percent` of the most."""
    return int(np.searchsorted(100 * hits, percent * hits[-1]))


def plan(db: Snapshot, kv: Layout, rule: str = "vllm") -> Row:
    [run] = db.rows("FROM cache_totals")
    if not run["trace_tokens"]:
        raise InferhouseError(
            f"Run {run['run_id']} has no capacity curve. `inferhouse run cache` makes one."
        )
    curve = db.execute(
        "SELECT capacity_blocks, hit_tokens FROM cache_curve WHERE rule = $rule ORDER BY 1",
        {"rule": rule},
    ).fetchnumpy()
    capacities, hits = curve["capacity_blocks"], curve["hit_tokens"]
    block_bytes = run["block_size"] * kv.bytes_per_token

    def point(blocks: int) -> Row:
        hit = int(np.concat([[0], hits])[np.searchsorted(capacities, blocks, "right")])
        return {
            "capacity_blocks": blocks,
            "capacity_tokens": blocks * run["block_size"],
            "gib_per_gpu": blocks * block_bytes / 2**30,
            "gib_total": blocks * block_bytes * kv.gpus / 2**30,
            "token_hit_ratio": hit / run["trace_tokens"],
            # vLLM keeps one block aside.
            "kv_cache_memory_bytes": (blocks + 1) * block_bytes,
        }

    targets = [
        {"achievable_share": share / 100, **point(int(capacities[reaching(hits, share)]))}
        for share in (SHARES if len(hits) else ())
    ]
    headline = "No prefix in this trace is used twice, so no amount of KV memory gives a hit."
    if targets:
        sizes = [f"{text.figure(target['gib_per_gpu'])} GiB" for target in targets]
        headline = (
            f"{sizes[1]} of KV per GPU gives 90% of the achievable hits: a token hit ratio of "
            f"{targets[1]['token_hit_ratio']:.1%}, where {targets[-1]['token_hit_ratio']:.1%} is "
            f"the most. 80% takes {sizes[0]}, and 95% takes {sizes[2]}."
        )
    return {
        "headline": headline,
        "run_id": run["run_id"],
        "rule": rule,
        "layout": vars(kv) | {"bytes_per_token": kv.bytes_per_token, "block_bytes": block_bytes},
        "targets": targets,
        "current": point(run["kv_blocks"]) if run["kv_blocks"] else None,
    }


def to_markdown(plan: Row) -> str:
    current = [{"achievable_share": "this run", **plan["current"]}] if plan["current"] else []
    return "\n\n".join(
        [
            "# KV memory to buy",
            text.markdown(plan["headline"]),
            text.table(plan["targets"] + current),
            "The last column is vLLM's `--kv-cache-memory-bytes`. These sizes hold prompts alone: "
            "requests in flight, and their outputs, need room as well. Where they exceed a GPU, "
            "the hits need offloading or more replicas with prefix-affine routing.",
            "## KV layout, on each GPU",
            text.facts(plan["layout"]),
        ]
    )
