"""What a host's model is told: the facts that it can act on, in few tokens."""

from typing import Any

from perdure.core import limits
from perdure.core.calls import summary
from perdure.core.messages import AssistantMessage, Message, ToolMessage, UserMessage
from perdure.core.status import Pending, Status
from perdure.core.text import head_and_tail
from perdure.surfaces.mcp.backend import Backend

Report = dict[str, Any]
_RECENT_MESSAGES = 200


async def report(backend: Backend, status: Status) -> Report:
    last = status.last_turn if status.state == "idle" else None
    facts = {
        "conversation_id": status.id,
        "state": status.state,
        "done": status.is_done,
        "outcome": last and last.status,
        "answer": last and await _answer(backend, status),
        "error": last and last.error and last.error.model_dump(),
        "blocked": status.blocked,
        "pending": [_request(request) for request in status.pending],
        "tasks": [
            task.model_dump(include={"task_id", "kind", "title"})
            for task in status.tasks
            if task.live
        ],
        "usage": status.usage.model_dump(include={"input_tokens", "output_tokens", "cost_usd"}),
        "next": await _next_step(backend, status),
    }
    return {name: fact for name, fact in facts.items() if fact not in (None, [])}


def entry(message: Message, chars: int) -> Report:
    hint = "read with a larger max_chars for more"
    shown: Report = {"role": message.role, "text": head_and_tail(message.text, chars, hint)}
    if isinstance(message, AssistantMessage) and message.calls:
        shown["calls"] = [summary(call.name, call.arguments) for call in message.calls]
    if isinstance(message, ToolMessage):
        shown |= {"name": message.name, "status": message.status}
    if files := getattr(message, "attachments", ()):
        shown["attachments"] = [file.name for file in files]
    return shown | {flag: True for flag in ("partial", "simulated") if getattr(message, flag, 0)}


async def activity(backend: Backend, status: Status) -> str:
    """One line for a progress bar."""
    if status.pending:
        return "waiting for a person"
    if status.blocked:
        return status.blocked
    if status.state == "idle":
        return "waiting for subagents"
    match (await backend.messages(status.id, "end", 1)).messages:
        case [AssistantMessage(calls=[call, *_])]:
            return summary(call.name, call.arguments)
    return "working"


async def _answer(backend: Backend, status: Status) -> str | None:
    """The last thing said since the host's message. A completion's turn may have said nothing."""
    page = await backend.messages(status.id, "end", _RECENT_MESSAGES)
    for message in reversed(page.messages):
        match message:
            case UserMessage(simulated=False) | AssistantMessage(partial=True):
                break
            case AssistantMessage() if message.text.strip():
                return head_and_tail(message.text, limits.MCP_RESULT_CHARS)
    return None


def _request(request: Pending) -> Report:
    shown = request.model_dump(
        mode="json",
        include={"call_id", "kind", "name", "reason", "decisions", "question", "options"},
        exclude_defaults=True,
    )
    if request.kind == "approval":
        whole = request.preview or request.model_dump_json(include={"arguments"})
        shown["preview"] = head_and_tail(whole, limits.RESULT_CHARS)
    return shown


async def _next_step(backend: Backend, status: Status) -> str | None:
    if not status.pending:
        return None if status.is_done else "Call wait."
    request = status.pending[0]
    if request.kind == "question":
        return "Call answer, asking the user first if only they can know. Then call wait."
    if await backend.allows_approvals():
        return "Call approve with the user's decision. Then call wait."
    return (
        f"Tell the user to run `perdure approve {status.id} {request.call_id}` (or deny), or to "
        "decide in the console. Then call wait with this call_id in known_requests."
    )
