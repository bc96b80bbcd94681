"""perdure as an MCP server, so that any host can hand work to a durable agent."""
