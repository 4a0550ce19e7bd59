"""The routing study: its inputs and its plans."""
