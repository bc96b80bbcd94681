"""Signals that Temporal does not have yet. `Log.signal` owes them."""

import json
from typing import NamedTuple

from perdure.store.database import Reader
from perdure.store.store import Store


class OwedSignal(NamedTuple):
    conversation_id: str
    seq: int
    name: str
    payload: object


async def owed_signals(reader: Reader, conversation_id: str) -> list[OwedSignal]:
    sql = "SELECT seq, name, body FROM outbox WHERE conversation = $1 ORDER BY seq"
    rows = await reader.fetch(sql, conversation_id)
    return [OwedSignal(conversation_id, seq, name, json.loads(body)) for seq, name, body in rows]


async def owing_since(reader: Reader, before: int, limit: int) -> list[str]:
    """The conversations that have owed a signal since before this time, in microseconds."""
    sql = "SELECT DISTINCT conversation FROM outbox WHERE created_at < $1 LIMIT $2"
    return [row[0] for row in await reader.fetch(sql, before, limit)]


async def remove_signal(store: Store, signal: OwedSignal) -> None:
    sql = "DELETE FROM outbox WHERE conversation = $1 AND seq = $2"
    await store.write(sql, signal.conversation_id, signal.seq)
