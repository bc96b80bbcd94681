"""Waking the activities of other workflows that wait for a turn to end.

Such an activity has left its task token in the store and holds no worker. To wake it, its attempt
is failed: Temporal then runs it again on the asker's own worker, which reads the answer and
returns it through the asker's own converter and codec. Retries add nothing to a history.
"""

from datetime import timedelta

from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError, RPCStatusCode

from perdure.activities.rpc import RPC_TIMEOUT, reaching_temporal
from perdure.activities.runtime import Runtime

_DUE = "SELECT id, attempt, token FROM askers WHERE due = 1"
_GONE = (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT)


async def wake_askers(runtime: Runtime, conversation_id: str | None = None) -> None:
    """Those of one conversation, or else any that an ending elsewhere has left due."""
    database = runtime.store.database
    if conversation_id:
        due = await database.fetch(f"{_DUE} AND conversation = $1", conversation_id)
    else:
        due = await database.fetch(f"{_DUE} LIMIT 500")
    for asker, attempt, token in due:
        await _wake(runtime, bytes(token))
        # By attempt, since the next one may have left its own token already.
        await runtime.store.write(
            "DELETE FROM askers WHERE id = $1 AND attempt = $2", asker, attempt
        )


async def _wake(runtime: Runtime, token: bytes) -> None:
    news = ApplicationError(
        "a turn has ended",
        type="Woken",
        next_retry_delay=timedelta(milliseconds=1),
        category=ApplicationErrorCategory.BENIGN,
    )
    with reaching_temporal():
        try:
            handle = runtime.temporal.get_async_activity_handle(task_token=token)
            await handle.fail(news, rpc_timeout=RPC_TIMEOUT)
        except RPCError as error:
            if error.status not in _GONE:
                raise
