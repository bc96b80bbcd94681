"""Lending connections, so that neither an outage nor a cancelled caller can strand one."""

import asyncio
import time
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import asyncpg

from perdure.core.errors import Unavailable
from perdure.store.database import Row, Statement
from perdure.store.postgres.batching import combine
from perdure.store.postgres.server import ANSWER_SECONDS, Connection, Server

T = TypeVar("T")

_QUEUE_SECONDS = 30


class Session:
    """One connection on loan."""

    def __init__(self, server: Server, connection: Connection) -> None:
        self._server, self._connection = server, connection
        self._latest: asyncio.Task[Any] | None = None
        self.seconds: float | None = ANSWER_SECONDS
        """How long each statement may take."""
        self.in_transaction = False
        self.broken = self.timed_out = False

    async def fetch(self, sql: str, *arguments: object) -> Sequence[Row]:
        rows: Sequence[Any] = await self._ask(self._fetch(sql, arguments))
        return rows

    async def write(self, statements: Sequence[Statement]) -> None:
        for sql, arguments in combine(statements):
            await self.fetch(sql, *arguments)

    async def run(self, script: str) -> None:
        await self._ask(self._run(script))

    async def _fetch(self, sql: str, arguments: Sequence[object]) -> list[asyncpg.Record]:
        # Text cannot hold NUL here. No stored key has one, so a look-up should just find nothing.
        values = (a.replace("\0", "\ufffd") if isinstance(a, str) else a for a in arguments)
        return await self._connection.fetch(sql, *values)

    async def _run(self, script: str) -> None:
        await self._connection.execute(script)

    async def _ask(self, request: Coroutine[Any, Any, T]) -> T:
        # In a task that outlives a cancelled caller. Cancelling the statement itself would cost
        # the server a new process, and callers are cancelled all the time.
        asking = asyncio.create_task(request)
        self._latest = asking
        asking.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([asking], timeout=self.seconds)
        try:
            with self._server.explained():
                if not asking.done():
                    self.timed_out = True
                    raise TimeoutError
                return asking.result()
        except Unavailable:
            self.broken = True
            raise

    @property
    def is_clean(self) -> bool:
        busy = self._latest is not None and not self._latest.done()
        return not (busy or self.broken or self.in_transaction)

    async def clean(self) -> None:
        """Make the connection fit for the next borrower, or else close it."""
        fit = False
        try:
            if self._latest and not self.broken:
                await asyncio.wait([self._latest], timeout=ANSWER_SECONDS)
                if self._latest.done():
                    with suppress(Unavailable):
                        self.seconds = ANSWER_SECONDS
                        if self.in_transaction:
                            await self.run("ROLLBACK")
                        fit = True
        finally:
            if not fit:
                with suppress(asyncpg.InterfaceError):  # It has closed by itself.
                    self._connection.terminate()


class Pool:
    def __init__(self, server: Server, size: int) -> None:
        self._server = server
        self._pool: Any = asyncpg.create_pool(
            min_size=0, max_size=size, connect=server.connect, reset=_keep_settings
        )
        # asyncpg's own queue lets a newcomer overtake those who wait.
        self._places = asyncio.Semaphore(size)
        self._silent_at = 0.0
        self._cleaning: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        await self._pool

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Session]:
        connection = await self._acquire()
        session = Session(self._server, connection)
        try:
            yield session
        finally:
            if session.timed_out:
                self._silent_at = time.monotonic()
            if session.is_clean:
                await self._release(connection)
            else:
                cleaning = asyncio.create_task(self._clean(session, connection))
                self._cleaning.add(cleaning)
                cleaning.add_done_callback(self._cleaning.discard)

    async def _acquire(self) -> Any:
        asked_at = time.monotonic()
        with self._server.explained():
            async with asyncio.timeout(_QUEUE_SECONDS):
                await self._places.acquire()
            try:
                # Those who queued behind a timeout share it, rather than each wait out their own.
                if self._silent_at > asked_at:
                    raise self._server.outage("it did not answer in time")
                return await self._pool.acquire()
            except BaseException as error:
                if isinstance(error, TimeoutError):
                    self._silent_at = time.monotonic()
                self._places.release()
                raise

    async def _clean(self, session: Session, connection: Any) -> None:
        try:
            await session.clean()
        finally:
            await self._release(connection)

    async def _release(self, connection: Any) -> None:
        try:
            # The work is done, so a connection that dies just now must not make it look failed.
            with suppress(Unavailable), self._server.explained():
                await self._pool.release(connection, timeout=ANSWER_SECONDS)
        finally:
            self._places.release()

    async def close(self) -> None:
        with suppress(Unavailable), self._server.explained():
            async with asyncio.timeout(1):
                await self._pool.close()
        self._pool.terminate()
        await asyncio.gather(*self._cleaning, return_exceptions=True)


async def _keep_settings(connection: object) -> None:
    """In place of asyncpg's reset, which costs a round trip and undoes the session's settings."""
