"""The `perdure` command. It translates between a terminal and the client."""
