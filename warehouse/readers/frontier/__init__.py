"""Runs of the Frontier simulator (NetX-lab/Frontier, commit a4b22df) on vllm_v1 scheduler."""

from inferhouse.warehouse.readers.frontier.folder import recognises
from inferhouse.warehouse.readers.frontier.run import sources

__all__ = ["recognises", "sources"]
