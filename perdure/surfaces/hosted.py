"""Reaching a project's server from a process that another program started, with no terminal."""

import asyncio
import os
import shlex
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from perdure.core.errors import InvalidConfig, InvalidRequest
from perdure.surfaces.client import Client
from perdure.surfaces.server.launch import ensure_server, refind_server


@asynccontextmanager
async def open_project(folder: Path, *, trust: bool, as_is: bool = False) -> AsyncIterator[Client]:
    """Starts the server if need be, and restarts one with old settings unless `as_is`."""
    is_remote = bool(os.environ.get("PERDURE_URL", "").strip())
    if not (is_remote or (folder.is_absolute() and os.path.isdir(folder))):  # noqa: PTH112
        raise InvalidRequest(f'"{folder}" is not a folder; give the project\'s absolute path')

    def confirm(asks: Sequence[str]) -> bool:
        if trust:
            return True
        raise InvalidConfig(
            f"{folder / 'perdure.toml'} is not trusted yet. It asks for this:\n"
            + "".join(f"  {ask}\n" for ask in asks)
            + "To accept, run this once in a terminal and try again: "
            f"cd {shlex.quote(str(folder))} && perdure trust"
        )

    refind = partial(refind_server, folder, os.environ, confirm_trust=confirm)
    ensure = partial(ensure_server, folder, os.environ, confirm_trust=confirm)
    address = await asyncio.to_thread(refind if as_is else ensure)
    async with Client(*address, locate=None if is_remote else refind) as client:
        yield client
