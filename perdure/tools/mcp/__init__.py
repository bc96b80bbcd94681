"""The tools of MCP servers. The SDK is slow to import, so only `connection` imports it."""

from perdure.tools.mcp.servers import McpServers
from perdure.tools.mcp.tool import McpTool

__all__ = ["McpServers", "McpTool"]
