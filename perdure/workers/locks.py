"""Locks between the processes of one machine. The kernel frees them when a holder dies."""

import asyncio
import fcntl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import IO


def try_lock(file: IO[bytes], *, shared: bool = False) -> bool:
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@asynccontextmanager
async def file_lock(path: Path) -> AsyncIterator[None]:
    with path.open("ab") as file:
        # Polled, because a thread that blocks in flock could not be cancelled.
        while not try_lock(file):
            await asyncio.sleep(0.02)
        yield
