"""Recording a call's outcome: its text cut to size, its files, and any task that it started."""

import asyncio
import hashlib
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from perdure.activities.calls.execution import Outcome
from perdure.activities.runtime import Runtime
from perdure.core import limits
from perdure.core.calls import Call
from perdure.core.control import Ref
from perdure.core.messages import Attachment
from perdure.core.model import Media
from perdure.core.notifications import started_text
from perdure.core.record import now
from perdure.core.tasks import Task
from perdure.core.text import clean
from perdure.store.log import Log
from perdure.tools.output import fit
from perdure.tools.protocol import Deferred, JobStarted
from perdure.transitions import calls, tasks


async def shorten(runtime: Runtime, ref: Ref, call_id: str, outcome: Outcome) -> Outcome:
    """Call it before the lock is taken. Saving a long text must hold neither that nor the loop."""
    if len(outcome.text) <= limits.RESULT_CHARS:
        return outcome
    text = await asyncio.to_thread(_fitted, runtime, ref, call_id, outcome.text)
    return replace(outcome, text=text)


async def record(runtime: Runtime, log: Log, call: Call, outcome: Outcome) -> None:
    text = outcome.text
    if started := outcome.task:
        task = await tasks.start(log, _task(runtime, log, call, started))
        text = started_text(task, started.note if isinstance(started, Deferred) else "")
    text = _fitted(runtime, log.conversation.ref, call.call_id, text)
    attachments = [_keep(log, media) for media in outcome.media]
    await calls.finish(log, call, outcome.status, text, attachments)


def _fitted(runtime: Runtime, ref: Ref, call_id: str, text: str) -> str:
    return fit(runtime.redact(text), runtime.call_folder(ref, call_id))


def _task(runtime: Runtime, log: Log, call: Call, started: Deferred | JobStarted) -> Task:
    task = Task(
        task_id=tasks.task_id_for(log.conversation.uid, call.call_id),
        kind="external",
        title=runtime.redact(clean(started.title)),
        call_id=call.call_id,
    )
    if isinstance(started, JobStarted):
        return task.but(kind="shell", phase="starting", output_path=str(started.output_path))
    return task.but(deadline=_deadline(started.deadline))


def _deadline(given: timedelta | datetime) -> datetime:
    longest = timedelta(seconds=limits.LONGEST_WAIT_SECONDS)
    if isinstance(given, timedelta):
        return now() + min(given, longest)
    return min(given.astimezone(UTC), now() + longest)


def _keep(log: Log, media: Media) -> Attachment:
    digest = hashlib.sha256(media.data).hexdigest()
    log.keep_blob(digest, media.data)
    return Attachment(
        name=media.name, media_type=media.media_type, digest=digest, size=len(media.data)
    )
