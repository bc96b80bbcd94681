"""Reaching the project's server: asking for trust, starting it, and finding it again."""

import os
import signal
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from perdure.core.errors import ConversationNotFound
from perdure.settings.project import Project
from perdure.surfaces.cli.terminal import has_keyboard, say
from perdure.surfaces.client import Client, Conversation
from perdure.surfaces.server.launch import ensure_server, find_server, refind_server
from perdure.surfaces.server.registry import Address


def project() -> Project:
    return Project(Path.cwd(), os.environ)


def has_state() -> bool:
    """Without state there is nothing to read or resume, so no reason to start a server."""
    elsewhere = os.environ.get("PERDURE_URL") or os.environ.get("PERDURE_DATABASE_URL")
    return bool(elsewhere or project().database.exists() or find_server(project(), os.environ))


@asynccontextmanager
async def open_client(trust: bool = False, *, as_is: bool = False) -> AsyncIterator[Client]:
    """A client of the project's server, which is started if need be.

    A server whose settings or keys are out of date is restarted, unless `as_is`: reading and
    approving must work while perdure.toml is half edited, and should disturb no turn.
    """
    folder = Path.cwd()

    def find_again() -> Address:
        return refind_server(folder, os.environ, confirm_trust=lambda _: trust, on_progress=say)

    with immediate_ctrl_c():
        address = (refind_server if as_is else ensure_server)(
            folder, os.environ, confirm_trust=lambda asks: trust or _confirm(asks), on_progress=say
        )
    locate = None if os.environ.get("PERDURE_URL") else find_again
    async with Client(address.url, address.token, locate=locate) as client:
        yield client


@asynccontextmanager
async def open_existing(id: str, trust: bool, *, as_is: bool = True) -> AsyncIterator[Client]:
    """For a command that is about one conversation, which must exist."""
    if not has_state():
        raise ConversationNotFound(
            f'no conversation "{id}": the project in {Path.cwd()} has none. '
            "Run this in the folder where it was started, or set PERDURE_URL"
        )
    async with open_client(trust, as_is=as_is) as client:
        yield client


@asynccontextmanager
async def open_conversation(
    id: str, trust: bool, *, as_is: bool = True
) -> AsyncIterator[Conversation]:
    async with open_existing(id, trust, as_is=as_is) as client:
        yield client.conversation(id)


def _confirm(asks: Sequence[str]) -> bool:
    if not (has_keyboard() and sys.stderr.isatty()):
        return False
    say(f"{project().settings_file} asks for more than a folder gets by default:\n")
    say("\n".join(f"  {line}" for line in asks))
    sys.stderr.write("\nTrust it? [y/N] ")
    sys.stderr.flush()
    return sys.stdin.readline().strip().lower() in ("y", "yes")


@contextmanager
def immediate_ctrl_c() -> Iterator[None]:
    """asyncio turns Ctrl-C into a cancellation, which code that blocks would not notice."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
