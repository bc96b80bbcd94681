"""`perdure ui`."""

import os
import sys
import webbrowser
from typing import Annotated
from urllib.parse import quote

from typer import Argument, Option

from perdure.core.errors import InvalidConfig
from perdure.surfaces.cli import options
from perdure.surfaces.cli.session import open_client
from perdure.surfaces.cli.terminal import emit


async def ui(
    id: Annotated[
        str | None,
        Argument(metavar="ID", help="Go to this conversation.", callback=options.valid_id),
    ] = None,
    no_open: Annotated[bool, Option("--no-open", help="Only print the link.")] = False,
    trust: options.Trust = False,
) -> None:
    """Print a link to the Temporal UI, and open it in a browser."""
    async with open_client(trust, as_is=True) as client:
        me = await client.me()
        status = await client.conversation(id).status() if id else None
    if me.temporal_ui_url is None:
        raise InvalidConfig(
            "perdure does not know where this Temporal's UI is; set temporal_ui_url in perdure.toml"
        )
    link = f"{me.temporal_ui_url}/namespaces/{quote(me.namespace, safe='')}/workflows"
    visit(f"{link}/{quote(status.workflow_id, safe='')}" if status else link, no_open=no_open)


def visit(link: str, *, no_open: bool) -> None:
    emit(link)
    # With no desktop, `webbrowser` would take the terminal over with a text browser.
    has_desktop = sys.platform == "darwin" or any(
        os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    )
    if has_desktop and not no_open and link.startswith(("http://", "https://")):
        webbrowser.open(link)
