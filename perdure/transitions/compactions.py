"""What a step of a compaction leaves in the log."""

from perdure.core.compaction import Summary
from perdure.core.events import NoticeEvent
from perdure.core.messages import Notice
from perdure.core.model import ModelError
from perdure.core.summarising import Compacted
from perdure.store.log import Log
from perdure.transitions import inbox, replies, retries


async def record(log: Log, step: Compacted, rules: retries.Rules) -> float:
    """Returns the seconds to wait before the next step."""
    conversation = log.conversation
    await replies.add_usage(log, step.usage)
    conversation.summarising = step.progress
    if step.error:
        return 0 if conversation.interrupting else await _failed(log, step, step.error, rules)
    if conversation.open_turn:
        log.turn.failures = 0  # A long summary has all its attempts for each part.
    if step.summary:
        _adopt(log, step.summary, _announcement(step.summary, step.in_vain))
    if step.in_vain:
        await _nothing_to_gain(log, step)
    elif step.summary and conversation.open_turn:
        log.turn.overflow = None
    return 0


def _announcement(summary: Summary, in_vain: bool) -> str:
    if in_vain:
        return "Shortening messages did not make the prompt fit, so they are whole again."
    if summary.clip_tokens:
        return (
            "A message is too long for the context window, so the model is sent its beginning "
            f"and end, about {summary.clip_tokens:,} tokens. The transcript has all of it."
        )
    return "Earlier messages were summarised for the model. The transcript still has them all."


def _adopt(log: Log, summary: Summary, text: str) -> None:
    data = {"summary": summary.model_dump(mode="json")}
    notice = log.append(Notice(kind="compaction", text=text, data=data))
    log.emit(NoticeEvent(kind="compaction", text=text, data={"through": summary.through}))
    log.conversation.summary_position = notice.position
    log.conversation.wants_compaction = False


async def _nothing_to_gain(log: Log, step: Compacted) -> None:
    if step.why == "requested":
        log.conversation.wants_compaction = False
        inbox.add_notice(log, "compaction", "There is nothing to compact.")
    elif not log.conversation.interrupting:
        message = (
            f"{log.turn.overflow}. Compacting cannot make the prompt fit; switch to a model with "
            "a larger context window, lower max_tokens, or give the agent fewer tools"
        )
        await retries.give_up(log, ModelError("overflow", message), None)


async def _failed(log: Log, step: Compacted, error: ModelError, rules: retries.Rules) -> float:
    conversation = log.conversation
    if step.why == "overflow":
        # There can be no reply without this summary, so its failure is the reply's.
        return await retries.record_failure(log, error, rules)
    assert step.progress
    failures = step.progress.failures + 1
    if (delay := retries.plan_retry(log, error, failures, failures, rules)) is not None:
        conversation.summarising = step.progress.but(failures=failures)
        return delay
    conversation.summarising, conversation.wants_compaction = None, False
    text = f"The summary failed, so the prompt stays as it was: {error}"
    inbox.add_notice(log, "compaction_failed", text)
    return 0
