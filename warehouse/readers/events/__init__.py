"""Folders of CollectiveSpec P0 event logs, which can keep growing."""

from inferhouse.warehouse.readers.events.folder import land, recognises, sources

__all__ = ["land", "recognises", "sources"]
