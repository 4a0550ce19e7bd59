"""Decisions from expert counts. Each module has its pure function first, and then its report."""
