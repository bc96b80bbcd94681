"""SIGTERM and SIGINT: the first asks for a drain, and a second is obeyed at once."""

import asyncio
import logging
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

logger = logging.getLogger(__name__)
_SIGNALS = (signal.SIGTERM, signal.SIGINT)

UntilSignalled = Callable[[Awaitable[None]], Awaitable[None]]


@asynccontextmanager
async def handling_signals() -> AsyncIterator[UntilSignalled]:
    """Gives a function that waits for something or a signal, and returns normally either way,
    which lets a worker drain. A signal that comes before it is called abandons the start-up."""
    loop = asyncio.get_running_loop()
    interruptible: list[asyncio.Timeout] = []

    def drain() -> None:
        logger.info("stopping; a second signal ends the process at once")
        for number in _SIGNALS:
            loop.add_signal_handler(number, os._exit, 128 + number)
        for scope in interruptible:
            scope.reschedule(loop.time())

    async def until_signalled(waiting: Awaitable[None]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as serving:
                interruptible[:] = [serving]
                try:
                    await waiting
                finally:
                    interruptible.clear()

    try:
        async with asyncio.timeout(None) as starting:
            interruptible.append(starting)
            for number in _SIGNALS:
                loop.add_signal_handler(number, drain)
            yield until_signalled
    except TimeoutError:
        if not starting.expired():
            raise
    finally:
        for number in _SIGNALS:
            loop.remove_signal_handler(number)
