"""The judge study: its rows and its prompts."""
