"""`perdure demo`."""

import asyncio
import signal

from typer import Exit

from perdure.surfaces.cli import entry
from perdure.surfaces.cli.demo.tour import tour


async def demo() -> None:
    """Watch an agent survive kill -9 in the middle of a shell command.

    The model is scripted, so no key is needed. The rest is real, and runs in a temporary folder
    that is removed afterwards.
    """
    playing = asyncio.create_task(tour())

    def stop() -> None:
        if not playing.cancelling():  # A second Ctrl-C must not cut the clean-up short.
            playing.cancel()

    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(ending, stop)
    try:
        passed = await playing
    except asyncio.CancelledError:
        raise Exit(entry.INTERRUPTED) from None
    raise Exit(entry.COMPLETED if passed else entry.FAILED)
