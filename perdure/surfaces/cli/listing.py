"""`perdure ls`. People type it all day, so with a server up it needs only the standard library."""

import json
import os
from datetime import datetime
from pathlib import Path

from perdure.core.text import one_line
from perdure.settings.project import Project
from perdure.surfaces.cli import figures
from perdure.surfaces.cli.table import table
from perdure.surfaces.cli.terminal import emit, emit_json, say
from perdure.surfaces.server.launch import find_server

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PAGE = 50


def list_quickly(*, as_json: bool) -> bool:
    """False, with nothing printed, if anything is amiss: the ordinary path then says what."""
    address = find_server(Project(Path.cwd(), os.environ), os.environ)
    if address is None or not address.url.startswith("http://127.0.0.1:"):
        return False
    from http.client import HTTPConnection, HTTPException

    try:
        connection = HTTPConnection(address.url.removeprefix("http://"), timeout=5)
        headers = {"Authorization": f"Bearer {address.token}"}
        connection.request("GET", f"/v1/conversations?limit={PAGE}", headers=headers)
        response = connection.getresponse()
        page = json.load(response)
    except (OSError, HTTPException, ValueError):
        return False
    if response.status != 200:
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
