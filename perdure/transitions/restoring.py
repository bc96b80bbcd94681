"""Writing a snapshot's past into a new conversation, which is left idle."""

from perdure.core import events
from perdure.core.calls import Call
from perdure.core.compaction import summary_in
from perdure.core.conversation import Expected, Input
from perdure.core.messages import AssistantMessage, Message, Notice, UserMessage
from perdure.core.snapshot import Snapshot, is_answered, retell
from perdure.core.status import LastTurn, TurnError
from perdure.store.log import Log
from perdure.transitions import inbox


def restore(log: Log, snapshot: Snapshot) -> None:
    """It only writes, so the log need not be in a transaction yet."""
    for entry in retell(snapshot):
        if isinstance(entry, Message):
            _add_message(log, entry)
        else:
            _add_event(log, entry)
    for digest in sorted(snapshot.attachments):
        log.keep_blob(digest, snapshot.attachments[digest])
    log.conversation.usage = snapshot.usage
    log.conversation.unanswered = not is_answered(snapshot.messages)


def _add_message(log: Log, message: Message) -> None:
    conversation = log.conversation
    match message := log.append(message):
        case UserMessage() if not message.id.startswith("#"):
            _remember_input(log, message)
        case AssistantMessage():
            if message.text.strip() and not message.partial:
                conversation.answer_position = message.position
            # These rows keep a provider from using the ids again.
            for call in message.calls:
                conversation.calls += 1
                fields = dict(call) | {"arguments": {}, "conversation_id": conversation.id}
                log.put_call(Call(**fields, stage="finished"))
        case Notice() if summary_in(message):
            conversation.summary_position = message.position


def _remember_input(log: Log, message: UserMessage) -> None:
    """So that the same message or completion, sent again, adds nothing here either."""
    log.conversation.last_input += 1
    entry = Input(
        id=message.id,
        kind="completion" if message.simulated else "message",
        fingerprint="" if message.simulated else inbox.fingerprint(message),
        seq=log.conversation.last_input,
        pending=False,
    )
    log.put_input(entry)


def _add_event(log: Log, event: events.LoggedEvent) -> None:
    conversation = log.conversation
    match event:
        case events.TurnStart():
            conversation.turn += 1
            if event.messages:
                conversation.answer_position = None
                conversation.expected = Expected().given(event.messages)
        case events.MessageJoined():
            conversation.expected = conversation.expected.given([event.message])
        case events.TurnEnd():
            conversation.last_turn = LastTurn(status=event.status)
        case events.Interrupted():
            conversation.last_turn = LastTurn(status="interrupted")
        case events.Error():
            error = TurnError.model_validate(event, from_attributes=True)
            conversation.last_turn = LastTurn(status="error", error=error)
    log.emit(event)
