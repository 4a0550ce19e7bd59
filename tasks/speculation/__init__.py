"""The speculative-decoding study: its inputs and its plan."""
