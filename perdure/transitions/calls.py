"""A call is proposed, perhaps put to a person, claimed, and given exactly one result."""

from collections.abc import Sequence
from typing import Any

from perdure.core.calls import Call
from perdure.core.events import IterationEnd, ToolFinished, ToolProposed, ToolStarted
from perdure.core.messages import Attachment, CallStatus, ToolMessage
from perdure.core.record import now
from perdure.core.status import AuditRow
from perdure.core.work import CallDone
from perdure.store.log import Log
from perdure.store.view import View

NEVER_STARTED = "Not executed: the turn ended before this call started."
MAY_HAVE_RUN = (
    "The outcome is unknown: {why}. The call may have taken effect, in whole or in part, and may "
    "still be running. Check before you repeat it."
)


def audit(log: Log, call: Call, **row: Any) -> None:
    defaults = {"conversation_id": call.conversation_id, "call_id": call.call_id, "tool": call.name}
    log.audit(AuditRow(**{**defaults, **row}))


def propose(log: Log, call: Call) -> None:
    log.put_call(call)
    log.emit(ToolProposed(call_id=call.call_id, name=call.name, arguments=call.arguments))
    audit(log, call, stage="proposed", arguments=call.arguments)


async def unfinished(view: View, call_ids: Sequence[str]) -> list[Call]:
    """Those of the calls that still lack a result. A late attempt finds none."""
    turn = view.conversation.open_turn
    wanted = [ref.id for ref in turn.open_calls if ref.id in call_ids] if turn else []
    found = await view.calls(wanted)
    return [found[call_id] for call_id in wanted]


async def claim(log: Log, call: Call) -> Call:
    await stop_asking(log, call)
    if call.stage != "started":
        log.emit(ToolStarted(call_id=call.call_id, name=call.name, arguments=call.arguments))
        audit(log, call, stage="started")
    call = call.but(stage="started", claims=call.claims + 1, started_at=call.started_at or now())
    log.put_call(call)
    return call


async def begin_waiting(log: Log, call: Call) -> Call:
    """Start a call that acts only on the conversation. It needs no permission."""
    if call.stage != "proposed":
        return call
    audit(log, call, stage="decided", status="allow", actor="policy", reason="task tool")
    return await claim(log, call.but(only_waits=True))


async def finish(
    log: Log, call: Call, status: CallStatus, text: str, attachments: Sequence[Attachment] = ()
) -> None:
    await stop_asking(log, call)
    # The transcript has the arguments; the row stays only to keep the id and the decision.
    log.put_call(call.but(stage="finished", arguments={}))
    result: dict[str, Any] = {"call_id": call.call_id, "name": call.name, "status": status}
    message = log.append(ToolMessage(**result, text=text, attachments=tuple(attachments)))
    log.emit(ToolFinished(**result, output=message.text, attachments=message.attachments))
    audit(log, call, stage="finished", status=status)
    log.done.append(CallDone(call=call, status=status, started_at=call.started_at or now()))
    turn = log.turn
    turn.open_calls = [ref for ref in turn.open_calls if ref.id != call.call_id]
    turn.awaits_task, turn.blocked = False, None
    if not turn.open_calls:
        log.emit(IterationEnd())


async def stop_asking(log: Log, call: Call) -> None:
    if any(request.call_id == call.call_id for request in log.conversation.pending):
        log.drop_pending(call)
        for shown in await log.lineage():
            pending = shown.conversation.pending
            pending[:] = [request for request in pending if request.call_id != call.call_id]
