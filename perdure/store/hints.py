"""Word that a conversation has moved, so that readers need not poll. The store stays the truth."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

from pydantic import TypeAdapter, ValidationError

PIECE_CHARS = 1000
"""Even with every character escaped, a hint then fits PostgreSQL's 8,000 bytes."""


@dataclass(frozen=True)
class Committed:
    cursor: int
    halts: bool
    """Work in flight may have to stop."""


@dataclass(frozen=True)
class Piece:
    """More of a draft."""

    request: int
    turn: int
    attempt: int
    after: int
    part: Literal["text", "reasoning"]
    offset: int
    text: str


@dataclass(frozen=True)
class DraftSaved:
    request: int
    chars: int


Hint = Committed | Piece | DraftSaved
_WIRE: TypeAdapter[tuple[str, Hint]] = TypeAdapter(tuple[str, Hint])


class Hints:
    def __init__(self, broadcast: Callable[[str], None]) -> None:
        self._broadcast = broadcast
        self._queues: dict[str, set[asyncio.Queue[Hint]]] = {}

    @contextmanager
    def subscribe(self, conversation_id: str) -> Iterator[asyncio.Queue[Hint]]:
        queue: asyncio.Queue[Hint] = asyncio.Queue(maxsize=1024)
        queues = self._queues.setdefault(conversation_id, set())
        queues.add(queue)
        try:
            yield queue
        finally:
            queues.remove(queue)
            if not queues:
                del self._queues[conversation_id]

    def publish(self, conversation_id: str, hint: Hint) -> None:
        self._deliver(conversation_id, hint)
        self._broadcast(_WIRE.dump_json((conversation_id, hint)).decode())

    def receive(self, wire: str) -> None:
        with suppress(ValidationError):  # From another version of perdure.
            self._deliver(*_WIRE.validate_json(wire))

    def _deliver(self, conversation_id: str, hint: Hint) -> None:
        for queue in self._queues.get(conversation_id, ()):
            if queue.full():
                queue.get_nowait()  # A slow reader loses hints rather than hold anyone up.
            queue.put_nowait(hint)


async def next_hint(queue: asyncio.Queue[Hint], seconds: float) -> Hint | None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            return await queue.get()
    return None


async def next_halt(queue: asyncio.Queue[Hint], seconds: float) -> None:
    """Wait, no longer than this, for a commit that may have ended work in flight."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not (isinstance(hint := await queue.get(), Committed) and hint.halts):
                pass
