"""Traces as trees of shared prefixes, and what an LRU cache makes of them."""
