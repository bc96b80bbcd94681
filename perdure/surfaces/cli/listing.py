"""`perdure ls`. People type it all day, so with a server up it needs only the standard library."""

import json
import os
import socket
from datetime import datetime
from pathlib import Path

from perdure.core.text import one_line
from perdure.settings.project import Project
from perdure.surfaces.cli import figures
from perdure.surfaces.cli.table import table
from perdure.surfaces.cli.terminal import emit, emit_json, say
from perdure.surfaces.server.launch import Address, find_server

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PAGE = 50
_LOCAL = "http://127.0.0.1:"


def list_quickly(*, as_json: bool) -> bool:
    """False, with nothing printed, if anything is amiss: the ordinary path then says what."""
    address = find_server(Project(Path.cwd(), os.environ), os.environ)
    if address is None or not address.url.startswith(_LOCAL):
        return False
    try:
        page = _get(address, f"/v1/conversations?limit={PAGE}")
    except (OSError, ValueError, OverflowError):
        return False
    print_page(page, as_json=as_json)
    return True


def print_page(page: "dict[str, Any]", *, as_json: bool) -> None:
    """`page` is as the HTTP API gives it."""
    if as_json:
        emit_json(page)
    elif not page["conversations"]:
        say('No conversations. Start one with: perdure run "…"')
    else:
        header = ("id", "state", "agent", "updated", "tokens", "cost", "title")
        emit(table(header, map(_row, page["conversations"])))
        if page["next"]:
            say(f"There are more: repeat the command with --after {page['next']}")


def _get(address: Address, path: str) -> "dict[str, Any]":
    """`http.client` imports `email` and `ssl`, which would add half again to the command's time."""
    port = int(address.url.removeprefix(_LOCAL))
    if not address.token.isprintable():
        raise ValueError("the token would break out of its header")
    # A reply to HTTP/1.0 is never chunked, and ends when the connection does.
    request = f"GET {path} HTTP/1.0\r\nHost: 127.0.0.1:{port}\r\n"
    with socket.socket() as connection, connection.makefile("rb") as reply:
        connection.settimeout(5)
        connection.connect(("127.0.0.1", port))
        connection.sendall(f"{request}Authorization: Bearer {address.token}\r\n\r\n".encode())
        head, _, body = reply.read().partition(b"\r\n\r\n")
    page = json.loads(body)
    if head.split()[1:2] != [b"200"] or not isinstance(page, dict) or "conversations" not in page:
        raise ValueError("the reply is not a page")
    return page


def _row(status: "dict[str, Any]") -> tuple[object, ...]:
    usage = status["usage"]
    return (
        status["id"],
        status["state"],
        status["agent"],
        figures.since(datetime.fromisoformat(status["updated_at"])) + " ago",
        figures.tokens(usage["input_tokens"] + usage["output_tokens"]),
        None if usage["cost_usd"] is None else figures.dollars(usage["cost_usd"]),
        one_line(status["title"] or "", 60),
    )
