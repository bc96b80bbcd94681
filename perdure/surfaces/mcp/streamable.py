"""MCP over streamable HTTP. Nothing outlives a request, so any replica can serve the next."""

from contextlib import nullcontext

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Message, Receive, Scope, Send

from perdure.surfaces.mcp.backend import Backend
from perdure.surfaces.mcp.server import create_server


async def serve_request(
    backend: Backend, body: bytes, scope: Scope, receive: Receive, send: Send
) -> None:
    """The caller has checked the token, the Host and the Origin, and has read the body."""
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    server = create_server(lambda _: nullcontext(backend), backend.allows_approvals)
    sessions = StreamableHTTPSessionManager(server, stateless=True)
    async with sessions.run():
        await sessions.handle_request(scope, receive_again, send)
