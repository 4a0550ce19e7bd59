"""The prefix-cache study: its inputs and its plan."""
