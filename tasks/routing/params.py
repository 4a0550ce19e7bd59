"""The routing study's parameters."""

from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from inferhouse.tasks.params import Engine, File, ShardedParams


class RoutingParams(ShardedParams):
    model: str
    """A mixture-of-experts model: its Hugging Face id, or a folder."""
    corpus: File | None = None
    """JSON Lines with text, messages, turns or token_ids, and optionally a category. By default
    a small built-in mix."""
    engine: Engine | None = None
    """By default vllm where there is an NVIDIA GPU, and torch elsewhere."""
    max_prompt_tokens: PositiveInt = 7900
    """Cut prompts to this length, or to the model's limit if that is lower."""
    max_new_tokens: NonNegativeInt = 0
    """Also generate up to this many tokens greedily, and count them apart as decode."""
    shard_size: Annotated[int, Field(ge=1, le=128)] | None = None
    """Prompts in a shard, which a crash can lose. By default 128 on vllm and 16 on torch."""
