"""Pydantic types for the figures in other tools' files."""

from typing import Annotated, Any

from pydantic import AliasPath, Field

Count = Annotated[int, Field(ge=0, lt=2**53)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


def at(*path: str) -> Any:
    """An optional field under these nested keys."""
    return Field(None, validation_alias=AliasPath(*path))
