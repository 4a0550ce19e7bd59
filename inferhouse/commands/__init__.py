"""The subcommands. Ids and results go to stdout; progress and summaries go to stderr."""
