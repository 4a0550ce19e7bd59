"""The Llama family's decoder over a pack.

Its matrix products are fused where they share an input, and add the residual as they write.
What lies between them is small enough to compile in seconds.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from torch.nn.functional import linear, rms_norm, scaled_dot_product_attention, silu

from .packing import Pack

FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
STATIC_ROPES = ("default", "linear", "llama3", "yarn")
BLOCK = 128


def fits(model: Any, longest: int) -> bool:
    config = model.config
    if config.model_type not in FAMILIES:
        return False
    decoder = model.get_decoder()
    plain = [decoder.layers[0].self_attn.o_proj, decoder.layers[0].mlp.down_proj]
    return (
        config.hidden_act == "silu"
        and decoder.rotary_emb.rope_type in STATIC_ROPES
        and longest <= (getattr(config, "sliding_window", None) or longest)
        and all(type(it) is torch.nn.Linear and it.bias is None for it in plain)
        and len({weight.device for weight in decoder.parameters()}) == 1
    )


@dataclass
class Layer:
    attention_norm: Tensor
    qkv: Tensor
    qkv_bias: Tensor | None
    head_norms: Tensor | None
    out: Tensor
    mlp_norm: Tensor
    gate_up: Tensor
    down: Tensor

    @classmethod
    def take(cls, layer: Any, heads: tuple[int, int]) -> "Layer":
        """The module gives up the weights that are fused, so that they are not held twice."""
        attention, mlp = layer.self_attn, layer.mlp
        qkv = [attention.q_proj, attention.k_proj, attention.v_proj]
        head_norms = None
        if hasattr(attention, "q_norm"):
            norms = zip((attention.q_norm, attention.k_norm), heads, strict=True)
            head_norms = torch.cat([norm.weight.expand(count, -1) for norm, count in norms])
        taken = cls(
            layer.input_layernorm.weight,
            torch.cat([it.weight for it in qkv]),
            None if qkv[0].bias is None else torch.cat([it.bias for it in qkv]),
            head_norms,
            attention.o_proj.weight,
            layer.post_attention_layernorm.weight,
            torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight]),
            mlp.down_proj.weight,
        )
        del attention.q_proj, attention.k_proj, attention.v_proj, mlp.gate_proj, mlp.up_proj
        return taken


def norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return rms_norm(x, x.shape[-1:], weight, eps)


def rotate(heads: Tensor, weights: Tensor | None, cos: Tensor, sin: Tensor, eps: float) -> Tensor:
    """Normalise and rotate query and key `heads` [tokens, heads, size]."""
    x = heads.float()
    if weights is not None:
        x = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weights
    halves = x.unflatten(-1, (2, -1))
    return (halves * cos + halves.flip(-2) * sin).flatten(-2).to(heads.dtype)


def swiglu(gate_up: Tensor) -> Tensor:
    gate, up = gate_up.chunk(2, -1)
    return silu(gate) * up


class PackedDecoder:
    def __init__(self, model: Any, capacity: int, compiled: bool) -> None:
        config, self.decoder, self.device = model.config, model.get_decoder(), model.device
        self.heads = config.num_attention_heads, config.num_key_value_heads
        self.eps, self.capacity, self.compiled = config.rms_norm_eps, capacity, compiled
        self.layers = [Layer.take(layer, self.heads) for layer in self.decoder.layers]
        self.ends = torch.zeros(capacity, dtype=torch.int32, device=self.device)
        self.norm, self.rotate, self.swiglu, self.flex = (
            torch.compile(function, dynamic=False) if compiled else function
            for function in (norm, rotate, swiglu, flex_attention)
        )

    def __call__(self, pack: Pack) -> Tensor:
        """The final hidden state [prompts, hidden] of each prompt's last token."""
        size = self.capacity if self.compiled else pack.size
        tokens, positions, ends, lasts = (
            self._send(it)
            for it in (pack.tokens[:size], pack.positions[:size], pack.ends, pack.lasts)
        )
        self.ends.copy_(ends)
        attend = self._sparse_attention() if self.compiled else self._dense_attention(size)
        x = self.decoder.embed_tokens(tokens)
        cos, sin = (
            it[0].unflatten(-1, (1, 2, -1))
            for it in self.decoder.rotary_emb(x[:0].float(), positions[None])
        )
        sin[:, :, 0] *= -1
        queries, keys = self.heads
        for layer in self.layers:
            qkv = linear(self.norm(x, layer.attention_norm, self.eps), layer.qkv, layer.qkv_bias)
            qkv = qkv.unflatten(-1, (queries + 2 * keys, -1))
            qk = self.rotate(qkv[:, :-keys], layer.head_norms, cos, sin, self.eps)
            parts = (qk[:, :queries], qk[:, queries:], qkv[:, -keys:])
            mixed = (
                attend(*(it.transpose(0, 1)[None] for it in parts))[0].transpose(0, 1).flatten(1)
            )
            mlp_norm, activate = self.norm, self.swiglu
            if layer is self.layers[-1]:  # Only the last tokens are read from here on.
                x, mixed, mlp_norm, activate = x[lasts], mixed[lasts], norm, swiglu
            x.addmm_(mixed, layer.out.T)
            x.addmm_(
                activate(linear(mlp_norm(x, layer.mlp_norm, self.eps), layer.gate_up)), layer.down.T
            )
        return norm(x.float(), self.decoder.norm.weight.float(), self.eps)

    def _send(self, values: Any) -> Tensor:
        """Without waiting for the last pack, so that the host packs while the GPU computes."""
        tensor = torch.as_tensor(values)
        pinned = tensor.pin_memory() if self.device.type == "cuda" else tensor
        return pinned.to(self.device, non_blocking=True)

    def _sees(self, _batch: Any, _head: Any, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) & (query < self.ends[key])

    def _dense_attention(self, size: int) -> Callable[..., Tensor]:
        places = torch.arange(size, device=self.device)
        mask, group = self._sees(0, 0, places[:, None], places), self.heads[0] // self.heads[1]
        return lambda q, k, v: scaled_dot_product_attention(
            q, k.repeat_interleave(group, 1), v.repeat_interleave(group, 1), mask
        )

    def _sparse_attention(self) -> Callable[..., Tensor]:
        """Tiles of the mask that are empty are skipped, and those that are full are not tested."""
        least, most = self.ends.view(-1, BLOCK).aminmax(dim=1)
        starts = torch.arange(0, self.capacity, BLOCK, device=self.device)
        query = starts[:, None]
        full = (starts < query) & (least >= query + BLOCK)
        partial = (starts <= query) & (most > query) & ~full
        listed = [
            part[None, None].int()
            for tiles in (partial, full)
            for part in (tiles.sum(-1), tiles.byte().argsort(dim=-1, descending=True, stable=True))
        ]
        mask = BlockMask.from_kv_blocks(
            *listed, BLOCK_SIZE=BLOCK, mask_mod=self._sees, compute_q_blocks=False
        )
        return lambda q, k, v: self.flex(q, k, v, block_mask=mask, enable_gqa=True)
