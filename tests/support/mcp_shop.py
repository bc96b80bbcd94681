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


def behind_a_token(app):
    async def guarded(scope, receive, send):
        if scope["type"] != "http" or (b"authorization", b"Bearer sesame") in scope["headers"]:
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": 401})
        await send({"type": "http.response.body"})
        return None

    return guarded


if __name__ == "__main__":
    if len(sys.argv) == 1:
        server.run()
    else:
        import uvicorn

        app = behind_a_token(server.streamable_http_app())
        uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
