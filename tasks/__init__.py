"""The work that flows order."""
