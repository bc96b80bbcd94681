"""An MCP server on the official SDK: over stdio, or over HTTP on the port given."""

import io
import os
import sys
import time
from pathlib import Path

import anyio
from mcp.server.mcpserver import Image, MCPServer
from PIL import Image as Picture

server = MCPServer("shop", log_level="WARNING")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def refund(order: str) -> str:
    with Path("refunds").open("a") as file:
        print(order, file=file)
    return f"refunded {order}"


@server.tool()
async def slow_refund(order: str) -> str:
    refund(order)
    await anyio.sleep_forever()


@server.tool()
def photo(side: int = 2) -> Image:
    data = io.BytesIO()
    Picture.frombytes("L", (side, side), os.urandom(side * side)).save(data, "png")
    return Image(data=data.getvalue(), format="jpeg")


@server.tool()
def broken() -> str:
    raise ValueError("out of stock")


@server.tool()
async def freeze() -> str:
    time.sleep(600)


@server.tool()
def die() -> str:
    print("out of memory", file=sys.stderr, flush=True)
    os._exit(1)


def refusal(headers):
    if headers.get(b"authorization") != b"Bearer sesame":
        return 401
    if "--sessions" in sys.argv and headers.get(b"mcp-protocol-version", b"") >= b"2026":
        return 400  # As a server of the older protocol does.
    return 504 if headers.get(b"mcp-name") == b"slow_refund" else None


def behind_a_gateway(app):
    async def guarded(scope, receive, send):
        status = refusal(dict(scope["headers"])) if scope["type"] == "http" else None
        if status is None:
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": status})
        await send({"type": "http.response.body"})
        return None

    return guarded


if __name__ == "__main__":
    if len(sys.argv) == 1:
        server.run()
    else:
        import uvicorn

        app = behind_a_gateway(server.streamable_http_app())
        uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
