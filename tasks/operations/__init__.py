"""The chores that keep a platform running."""
