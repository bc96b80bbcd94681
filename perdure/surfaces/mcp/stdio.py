"""MCP on stdin and stdout. It keeps no state, and starts no server until a tool is called."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from mcp.server.stdio import stdio_server

from perdure.core.errors import PerdureError
from perdure.settings.loading import load_settings
from perdure.settings.project import Project
from perdure.surfaces.client import Client
from perdure.surfaces.hosted import open_project
from perdure.surfaces.mcp.backend import Backend, OverHttp
from perdure.surfaces.mcp.server import create_server
from perdure.surfaces.mcp.tools import Tool
from perdure.surfaces.server.launch import find_server


async def serve_stdio(folder: Path, *, trust: bool) -> None:
    @asynccontextmanager
    async def open_backend(tool: Tool) -> AsyncIterator[Backend]:
        async with open_project(folder, trust=trust, as_is=not tool.starts_work) as client:
            yield OverHttp(client)

    async def offers_approving() -> bool:
        """Only what is listed. The server is asked again whenever the tool is called."""
        try:
            if address := find_server(Project(folder, os.environ), os.environ):
                async with Client(*address) as client:
                    return await OverHttp(client).allows_approvals()
            return load_settings(folder).mcp_approvals
        except PerdureError:
            return False  # The first call reports it, where the host's user will see it.

    server = create_server(open_backend, offers_approving)
    async with stdio_server() as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())
