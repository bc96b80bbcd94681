"""HTTP on a socket, with uvicorn's protocol.

uvicorn's own server takes over the process's signals and stops in steps of 100 ms, and neither
suits a server that lives inside a test or another program.
"""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.types import ASGIApp
from uvicorn import Config
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

STALL_SECONDS = 30.0
FINISH_SECONDS = 5.0
# Longer than clients and load balancers keep an idle connection, so they close it first.
IDLE_SECONDS = 75


@asynccontextmanager
async def listening(app: ASGIApp, listener: socket.socket) -> AsyncIterator[None]:
    config = Config(
        app,
        http=_Connection,
        interface="asgi3",
        ws="none",
        lifespan="off",
        log_config=None,
        # A callback's URL holds its secret.
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=IDLE_SECONDS,
    )
    state = ServerState()
    server = await asyncio.get_running_loop().create_server(
        lambda: _Connection(config, state, {}), sock=listener, backlog=2048
    )
    try:
        yield
    finally:
        server.close()
        for connection in list(state.connections):
            connection.shutdown()
        if state.tasks:
            await asyncio.wait(state.tasks, timeout=FINISH_SECONDS)
        for connection in list(state.connections):
            connection.transport.abort()
        for task in state.tasks:
            task.cancel()
        await asyncio.gather(*state.tasks, return_exceptions=True)


class _Connection(H11Protocol):
    """Drops a client that takes nothing, or asks nothing. uvicorn would keep either for ever."""

    _stall: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._idle = self.loop.call_later(IDLE_SECONDS, self._check_idle, None)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._watch()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._unwatch()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._idle.cancel()
        self._unwatch()

    def shutdown(self) -> None:
        if self.flow.write_paused:
            self.transport.abort()
        else:
            super().shutdown()

    def _watch(self) -> None:
        unsent = self.transport.get_write_buffer_size()
        self._stall = self.loop.call_later(STALL_SECONDS, self._check_stall, unsent)

    def _unwatch(self) -> None:
        if self._stall:
            self._stall.cancel()

    def _check_idle(self, answered: object) -> None:
        """`answered` is the request that had already been answered at the last check."""
        if self.cycle is answered:
            self.transport.close()
            return
        answered = self.cycle if self.cycle.response_complete else None
        self._idle = self.loop.call_later(IDLE_SECONDS, self._check_idle, answered)

    def _check_stall(self, unsent: int) -> None:
        if self.transport.get_write_buffer_size() < unsent:
            self._watch()
        else:
            self.transport.abort()
