"""Delivering the signals that the store owes, each by signal-with-start."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from weakref import WeakValueDictionary

from temporalio.common import Priority

from perdure.activities.rpc import RPC_SECONDS, reaching_temporal
from perdure.activities.runtime import Runtime
from perdure.core.control import CONVERSATION_WORKFLOW, Ref, Start
from perdure.core.conversation import Conversation
from perdure.core.errors import ConversationNotFound
from perdure.store.log import Log

# Bounds how long a run stalls when its worker dies in the middle of a workflow task.
TASK_TIMEOUT = timedelta(seconds=4)

_delivering: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


@asynccontextmanager
async def signalling(runtime: Runtime, target: str | Ref) -> AsyncIterator[Log]:
    """Edit a conversation durably, then deliver whatever signals the edit came to owe."""
    async with runtime.store.log(target, durable=True) as log:
        yield log
    await deliver_for(runtime, log)


async def deliver_for(runtime: Runtime, log: Log) -> None:
    for edited in log.edit.logs.values():
        if edited.owed:
            await deliver(runtime, edited.conversation)


async def deliver(runtime: Runtime, conversation: Conversation) -> None:
    """Returns once Temporal has all that was owed when it was called."""
    workflow_id = runtime.workflow_id(conversation.id)
    with reaching_temporal():
        # Fifty senders at once would otherwise each send all fifty signals.
        lock = _delivering.setdefault(workflow_id, asyncio.Lock())
        async with asyncio.timeout(4 * RPC_SECONDS), lock:
            owed = await runtime.store.database.fetch(
                "SELECT seq, name, body FROM outbox WHERE conversation = $1 ORDER BY seq",
                conversation.id,
            )
            for seq, name, body in owed:
                async with asyncio.timeout(RPC_SECONDS):
                    await _signal_with_start(runtime, conversation, name, json.loads(body))
                sql = "DELETE FROM outbox WHERE conversation = $1 AND seq = $2"
                await runtime.store.write(sql, conversation.id, seq)


async def deliver_overdue(runtime: Runtime, owed_before: int) -> None:
    """For those whose sender died, or could not reach Temporal. The time is in microseconds."""
    sql = "SELECT DISTINCT conversation FROM outbox WHERE created_at < $1 LIMIT 500"
    for (conversation_id,) in await runtime.store.database.fetch(sql, owed_before):
        with suppress(ConversationNotFound):
            await deliver(runtime, await runtime.store.conversation(conversation_id))


async def _signal_with_start(
    runtime: Runtime, conversation: Conversation, name: str, payload: object
) -> None:
    await runtime.temporal.start_workflow(
        CONVERSATION_WORKFLOW,
        Start(conversation.id),
        id=runtime.workflow_id(conversation.id),
        task_queue=runtime.task_queue,
        task_timeout=TASK_TIMEOUT,
        # Not the title, which quotes the first message: bodies stay out of history.
        static_summary=f"A conversation with the agent `{conversation.agent}`",
        static_details=f"Read it with `perdure show {conversation.id}`",
        start_signal=name,
        start_signal_args=[payload],
        # Children and activities inherit the key, so a whole family takes one share.
        priority=Priority(fairness_key=conversation.root_id[-64:]),
    )
