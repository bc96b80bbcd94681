"""Starting a turn, and ending it with exactly one terminal event."""

from perdure.core import events
from perdure.core.calls import Call
from perdure.core.control import InterruptStored, Reply
from perdure.core.conversation import Expected, Input, Turn
from perdure.core.messages import AssistantMessage, Notice
from perdure.core.notifications import sync_text
from perdure.core.output import parse_output
from perdure.core.status import LastTurn, TurnEnding, TurnError
from perdure.core.work import TurnDone
from perdure.store.log import Log
from perdure.store.view import View
from perdure.transitions import calls, inbox, tasks

TERMINATED = TurnError(
    code="terminated",
    message="The run was terminated in Temporal. Retry, or send a message, to go on.",
    retriable=True,
)
WORKERS_LOST = TurnError(
    code="workers_lost",
    message="Worker after worker was lost during this request. See their logs, then retry.",
    retriable=True,
)


async def admit(log: Log, through: int | None = None) -> None:
    """Move inputs into the transcript, starting a turn if none is open and they call for one.

    It takes what is stored, not only what was signalled: Temporal holds signals back during a
    local activity, and a message accepted then must still reach the very next request.
    """
    conversation = log.conversation
    entries = await inbox.admissible(log, through or conversation.last_input)
    if conversation.open_turn:
        owes_an_answer = not (log.turn.iteration or conversation.expected.after_completion)
        _join(log, entries)
        if owes_an_answer:
            conversation.expected = conversation.expected.but(after_completion=False)
    elif any(entry.kind != "compact" for entry in entries):
        conversation.turn += 1
        conversation.open_turn = Turn()
        if not conversation.task_id:
            conversation.origin = None
        if any(entry.message for entry in entries):
            conversation.answer_position = None
        if all(entry.kind != "retry" for entry in entries):
            conversation.expected = Expected()
        log.emit(events.TurnStart(messages=tuple(inbox.admit(log, entries))))
    else:
        inbox.admit(log, entries)


def _join(log: Log, entries: list[Input]) -> None:
    for message in inbox.admit(log, entries):
        log.emit(events.MessageJoined(message=message))


async def request_interrupt(log: Log, actor: str) -> None:
    """Mark the active turn, started or not. Work in flight sees the mark and stops itself."""
    conversation = log.conversation
    if not conversation.busy:
        return
    if not conversation.interrupting:
        conversation.interrupt_turn = conversation.active_turn
        conversation.interrupt_through = conversation.last_input
    log.halts = True
    # From here on an approval is refused, so one that races the interrupt cannot run its call.
    own = [r.call_id for r in conversation.pending if r.conversation_id == conversation.id]
    for call in (await log.calls(own)).values():
        await calls.stop_asking(log, call)
    log.signal(InterruptStored(conversation.interrupt_turn, actor))


async def interrupt(log: Log, *, for_good: bool = False) -> None:
    """`for_good` takes in all that waits, so that nothing is lost and no turn follows."""
    conversation = log.conversation
    if not conversation.open_turn:
        await admit(log, None if for_good else conversation.interrupt_through)
    conversation.interrupt_turn, conversation.wants_compaction = 0, False
    if conversation.open_turn:
        await _close_loose_ends(log)  # First: no message may come between a call and its result.
        if for_good:
            _join(log, await log.pending_inputs())
        _end(log, events.Interrupted(), LastTurn(status="interrupted"))


async def fail(log: Log, error: TurnError) -> None:
    await _close_loose_ends(log)
    log.append(Notice(kind="error", text=error.message, data={"code": error.code}))
    _end(log, events.Error(**error.model_dump()), LastTurn(status="error", error=error))


async def admit_and_fail(log: Log, error: TurnError) -> None:
    """For a failure that can come before the turn starts: its inputs must not wait for ever."""
    if not log.conversation.open_turn:
        await admit(log)
    log.conversation.wants_compaction = False
    if log.conversation.open_turn:
        await fail(log, error)


async def finish(log: Log, status: TurnEnding) -> None:
    text, schema = await answer_text(log), log.conversation.expected.output_schema
    output = parse_output(text, schema) if schema is not None and status == "completed" else None
    ending = events.TurnEnd(status=status, text=text, usage=log.turn.usage, output=output)
    _end(log, ending, LastTurn(status=status))


async def answer_text(view: View) -> str:
    return await _text_at(view, view.conversation.answer_position)


async def report_text(view: View) -> str:
    return await _text_at(view, view.conversation.report_position)


async def _text_at(view: View, position: int | None) -> str:
    return (await view.messages(position - 1, 1))[0].text if position else ""


def _end(log: Log, event: events.Terminal, outcome: LastTurn) -> None:
    conversation = log.conversation
    log.emit(event)
    started_at = log.turn.started_at
    log.done.append(TurnDone(outcome=outcome, cursor=conversation.cursor, started_at=started_at))
    conversation.open_turn, conversation.last_turn = None, outcome
    conversation.wants_compaction, conversation.summarising = False, None
    conversation.step += 1
    conversation.last_reply = Reply(conversation.step, "over")
    log.release_askers()
    log.halts = True


def show_reply(log: Log, message: AssistantMessage, attempt: int) -> AssistantMessage:
    message = log.append(message)
    shown = {"text", "reasoning", "calls", "usage", "model", "finish", "partial"}
    log.emit(
        events.AssistantMessageEvent(
            **{name: getattr(message, name) for name in shown},
            message_id=message.id,
            attempt=attempt,
            started_at=log.turn.requested_at,
        )
    )
    return message


async def _close_loose_ends(log: Log) -> None:
    """Keep what was streamed, and give every open call an honest result."""
    draft = await log.draft()
    if draft and (draft.text or draft.reasoning):
        model = log.conversation.active_model
        cut = AssistantMessage(
            text=draft.text, reasoning=draft.reasoning, model=model, partial=True
        )
        show_reply(log, cut, draft.attempt)
    for call in await calls.unfinished(log, [ref.id for ref in log.turn.open_calls]):
        await _close_call(log, call)


async def _close_call(log: Log, call: Call) -> None:
    if call.task_id:
        task = await tasks.find(log, call.task_id)
        await tasks.request_stop(log, task, "interrupted")
        answered = task.status == "success"
        await calls.finish(log, call, "ok" if answered else "interrupted", sync_text(task))
    elif call.only_waits:
        await calls.finish(log, call, "interrupted", "The turn ended while this call was waiting.")
    elif call.stage == "started":
        why = "the turn ended while the call was running"
        await calls.finish(log, call, "unknown", calls.MAY_HAVE_RUN.format(why=why))
    else:
        await calls.finish(log, call, "interrupted", calls.NEVER_STARTED)
