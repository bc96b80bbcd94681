"""Approvals and questions. A subagent's show on every conversation above it too."""

from perdure.core import events
from perdure.core.calls import Call
from perdure.core.control import CallDecided
from perdure.core.conversation import Conversation
from perdure.core.errors import CallNotFound, Conflict, InvalidRequest
from perdure.core.record import now
from perdure.core.status import Decision, Pending
from perdure.core.text import clean, one_line
from perdure.store.log import Edit, Log
from perdure.transitions import calls

_ForAPerson = (
    events.PermissionRequired | events.PermissionDecided | events.Question | events.QuestionAnswered
)


async def _show(log: Log, event: _ForAPerson) -> None:
    for shown in await log.lineage():
        shown.emit(event if shown is log else event.but(subagent_id=log.conversation.id))


async def ask(log: Log, call: Call, request: Pending) -> Call:
    call = call.but(stage="asked", deadline=request.expires_at)
    log.put_call(call)
    log.put_pending(request)
    for shown in await log.lineage():
        shown.conversation.pending.append(request)
    kind = events.PermissionRequired if request.kind == "approval" else events.Question
    await _show(log, kind.model_validate(request.model_dump()))
    return call


async def locate(edit: Edit, via: Conversation, call_id: str) -> tuple[Log, Call]:
    """Lock the conversation that made the call, which is `via` or one of its subagents."""
    log = await edit.lock_caller(via.root_id, clean(call_id))
    if log and any(above.conversation.id == via.id for above in await log.lineage()):
        return log, (await log.calls([call_id]))[call_id]
    raise CallNotFound(
        f'no call "{one_line(call_id, 80)}" in "{via.id}"; its status lists the calls that wait'
    )


def _request(log: Log, call: Call, kind: str) -> Pending:
    for request in log.conversation.pending:
        if (request.call_id, request.kind) == (call.call_id, kind):
            return request
    raise Conflict(f'call "{call.call_id}" is not waiting for this; its status says what waits')


def _require_in_time(request: Pending) -> None:
    """Only a worker withdraws a request that has expired, and none may have run since."""
    if request.expires_at and request.expires_at <= now():
        at = request.expires_at.isoformat(timespec="seconds")
        raise Conflict(f'the {request.kind} of call "{request.call_id}" expired at {at}')


async def decide(
    log: Log, call: Call, decision: Decision, actor: str, reason: str | None = None
) -> Call:
    if call.decision == decision:
        return call
    if call.decision:
        raise Conflict(f'{call.actor} already decided "{call.decision}" on call "{call.call_id}"')
    request = _request(log, call, "approval")
    if decision != "deny":
        _require_in_time(request)
    if decision not in request.decisions:
        raise InvalidRequest(
            f'"{decision}" does not apply to {call.name}; use {", ".join(request.decisions)}'
        )
    call = call.but(stage="decided", decision=decision, actor=actor, reason=reason)
    log.put_call(call)
    log.conversation.grants = log.conversation.grants.after(decision, call.name, call.command)
    await calls.stop_asking(log, call)
    await _show(
        log,
        events.PermissionDecided(
            call_id=call.call_id, name=call.name, decision=decision, actor=actor, reason=reason
        ),
    )
    calls.audit(log, call, stage="decided", status=decision, actor=actor, reason=reason)
    log.signal(CallDecided(call.call_id, decision, actor))
    return call


async def answer(log: Log, call: Call, text: str, actor: str) -> None:
    if call.answer == text:
        return
    if call.answer is not None:
        raise Conflict(f'{call.actor} already answered the question of call "{call.call_id}"')
    _require_in_time(_request(log, call, "question"))
    log.put_call(call.but(stage="decided", answer=text, actor=actor))
    await calls.stop_asking(log, call)
    await _show(
        log, events.QuestionAnswered(call_id=call.call_id, name=call.name, text=text, actor=actor)
    )
    calls.audit(log, call, stage="decided", status="answered", actor=actor)
    log.signal(CallDecided(call.call_id, "answered", actor))
