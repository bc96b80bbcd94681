"""A task starts once and ends once, and its ending commits with the input that reports it."""

from perdure.core import limits
from perdure.core.control import TasksChanged
from perdure.core.conversation import Input
from perdure.core.errors import InvalidRequest, TaskNotFound
from perdure.core.events import TaskFinished, TaskStarted
from perdure.core.notifications import completion_message
from perdure.core.record import now, short_hash
from perdure.core.tasks import Completion, Task
from perdure.core.text import head_and_tail, one_line
from perdure.store.log import Log
from perdure.store.view import View
from perdure.transitions import inbox

BY_A_PERSON = "terminated_by_user"
BY_THE_AGENT = "cancelled_by_agent"
SUBAGENT_ENDED = "subagent_ended"
FROM_OUTSIDE = "completed_from_outside"

_IN_EVENTS = {"task_id", "kind", "title", "call_id", "subagent_id"}


def task_id_for(uid: str, call_id: str) -> str:
    return f"task_{short_hash(uid, call_id)}"


async def find(view: View, task_id: str) -> Task:
    if task := await view.task(task_id):
        return task
    live = ", ".join(task.task_id for task in (await view.live_tasks())[:20]) or "none"
    raise TaskNotFound(
        f'no task "{one_line(task_id, 80)}" in "{view.conversation.id}"; running now: {live}'
    )


def require_room(log: Log) -> None:
    if log.conversation.live_tasks >= limits.LIVE_TASKS:
        raise InvalidRequest(
            f"{limits.LIVE_TASKS:,} tasks are running, which is the limit; wait, or cancel some"
        )


async def start(log: Log, task: Task) -> Task:
    task = task.but(title=one_line(task.title, limits.TITLE_CHARS))
    log.conversation.last_task += 1
    log.conversation.live_tasks += 1
    log.put_task(task)
    log.emit(TaskStarted(**task.model_dump(include=_IN_EVENTS)))
    # A quick outside job can call back before the tool that started it has returned.
    early = await log.completion_input(task.task_id)
    if early and early.completion:
        _end(log, task, early.completion)
    return task


async def complete_from_outside(log: Log, completion: Completion) -> None:
    """Work that perdure runs is stopped first, and then reports this ending in place of its own."""
    task = await log.task(completion.task_id)
    if task is None or not task.live or task.kind in ("external", "timer"):
        await complete(log, completion)
    elif not await log.input(_held_id(task)):
        log.put_input(Input(id=_held_id(task), kind="signal", completion=completion, pending=False))
        await request_stop(log, task, FROM_OUTSIDE)


def _held_id(task: Task) -> str:
    return f"#ending-{task.task_id}"


async def _held_ending(log: Log, task: Task) -> Completion | None:
    held = await log.input(_held_id(task)) if task.stop_reason else None
    return held.completion if held else None


async def complete(log: Log, completion: Completion) -> None:
    """Record an ending. Repeats, and later endings of our tasks, change nothing."""
    task = await log.task(completion.task_id)
    if task and not task.live:
        earlier = await log.completion_input(task.task_id)
        if earlier and earlier.pending:
            inbox.announce(log, earlier)
        return
    if task:
        completion = await _held_ending(log, task) or completion
        known = task.completion(completion.status).model_dump(exclude_none=True)
        completion = completion.but(
            **{k: v for k, v in known.items() if not getattr(completion, k)}
        )
        _end(log, task, completion)
        if task.sync or task.quiet:
            log.signal(TasksChanged())
            return
    entry = Input(
        id=completion.id,
        kind="completion",
        message=completion_message(completion, now()),
        completion=None if task else completion,
    )
    if not await inbox.is_repeat(log, entry):
        if task is None:
            inbox.require_room(log)  # Our own tasks are limited already, and must be heard.
        inbox.accept(log, entry)


def _end(log: Log, task: Task, completion: Completion) -> None:
    detail = completion.detail and head_and_tail(completion.detail, limits.RESULT_CHARS)
    log.conversation.live_tasks -= 1
    log.put_task(
        task.but(
            status=completion.status,
            ended_at=now(),
            detail=detail,
            reason=completion.reason,
            output_path=completion.output_path or task.output_path,
        )
    )
    facts = task.model_dump(include=_IN_EVENTS)
    log.emit(TaskFinished(**facts, status=completion.status, detail=detail))


async def request_stop(log: Log, task: Task, reason: str) -> bool:
    """False if it has ended or is already stopping.

    Work that perdure runs is only marked here. The workflow stops it, and it then reports its
    own ending, so that `aborted` is never said of something still running.
    """
    if not task.live or task.stop_reason:
        return False
    log.put_task(task.but(stop_reason=reason))
    if task.kind in ("external", "timer"):
        await complete(log, task.completion("aborted", detail=reason))
    else:
        log.signal(TasksChanged())
    return True


async def mark_collected(log: Log, task: Task) -> None:
    """The model has read this ending for itself, so it is not announced."""
    entry = await log.completion_input(task.task_id)
    if entry and entry.pending:
        inbox.retire(log, entry)
