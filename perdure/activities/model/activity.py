"""The model activity: admit the inbox, make one request, record what came of it."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import replace

from perdure.activities.failures import Superseded
from perdure.activities.liveness import halt, running
from perdure.activities.model.briefs import Briefs, FreshBrief
from perdure.activities.model.drafts import LiveDraft
from perdure.activities.model.request import Answered, Occasion, Outcome, Requester, measured
from perdure.activities.ongoing import Ongoing
from perdure.activities.runtime import Runtime
from perdure.agents.agent import Agent
from perdure.core import limits
from perdure.core.budgets import overspent
from perdure.core.calls import Call, summary
from perdure.core.control import Reply, Step
from perdure.core.conversation import Conversation, Draft, Turn
from perdure.core.errors import InvalidConfig, InvalidMobpack
from perdure.core.model import Brief, ModelError
from perdure.core.record import now
from perdure.core.status import TurnError
from perdure.core.summarising import Compacted
from perdure.packs.pack import Pack
from perdure.store.log import Log
from perdure.transitions import compactions, inbox, replies, retries, turns

logger = logging.getLogger(__name__)


class ModelCalls:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._briefs = Briefs(runtime)
        self._requester = Requester(runtime)
        self.ongoing = Ongoing[Reply]()

    async def call(self, step: Step) -> Reply:
        work = self.ongoing.find(step) or self.ongoing.begin(step, self._call_or_fail(step))
        await asyncio.wait([work])
        return work.result()

    async def _call_or_fail(self, step: Step) -> Reply:
        try:
            return await self._call(step)
        except (InvalidConfig, InvalidMobpack) as problem:
            # A deploy took away the agent, the provider or its key.
            error = TurnError(code=problem.code, message=problem.message, retriable=True)
            async with self._runtime.store.log(step.conversation) as log:
                if known := _concluded(log.conversation, step):
                    return known
                await turns.admit_and_fail(log, error)
                return self._conclude(log, step)

    async def _call(self, step: Step) -> Reply:
        store = self._runtime.store
        conversation = await store.conversation(step.conversation)
        if known := _concluded(conversation, step):
            return known
        store.database.require_room()
        agent, pack = await self._runtime.definition(conversation)
        has_brief = conversation.open_turn and conversation.open_turn.brief
        fresh = None if has_brief else await self._briefs.fresh(conversation)

        with halt(store, step.conversation, lambda later: later.step == step.step) as halted:
            async with store.log(step.conversation) as log:
                if known := _concluded(log.conversation, step):
                    return known
                if not await self._begin(log, agent, pack):
                    return self._conclude(log, step)
                if fresh and log.conversation.open_turn and not log.turn.brief:
                    await self._briefs.pin(log, fresh)
                start = _new_request(log)
            occasion = await self._occasion(log.conversation, agent, fresh)
            asked_at = now()
            outcome = await self._request(occasion, start, halted)
            requests = measured(occasion, outcome, asked_at)

        async with store.log(step.conversation) as log:
            if known := _concluded(log.conversation, step):
                return known
            if log.conversation.requests != start.request:
                raise Superseded("a later attempt has taken over this request")
            log.done += requests
            return self._conclude(log, step, await self._record(log, occasion, outcome))

    async def _begin(self, log: Log, agent: Agent, pack: Pack | None) -> bool:
        """Admit the inbox. False if there is to be no request."""
        conversation, settings = log.conversation, self._runtime.settings
        if conversation.interrupting:
            return False
        if conversation.open_turn and log.turn.iteration >= log.turn.max_iterations:
            if conversation.unanswered:
                await turns.finish(log, "max_iterations_exceeded")
            return False
        await turns.admit(log)
        turn = conversation.open_turn
        owes_reply = turn is not None and conversation.unanswered
        if turn:
            turn.max_iterations = agent.max_iterations or settings.max_iterations
        if not (owes_reply or conversation.wants_compaction):
            return False
        if complaint := await self._overspent(log, pack):
            inbox.add_notice(log, "budget", complaint)
            conversation.wants_compaction = False
            if owes_reply:
                await turns.finish(log, "budget_exceeded")
            return False
        if turn and turn.lost >= limits.LOST_ATTEMPTS:
            await turns.fail(log, turns.WORKERS_LOST)
            return False
        return True

    async def _overspent(self, log: Log, pack: Pack | None) -> str | None:
        """What a subagent spends counts against every budget above it."""
        lineage = [each.conversation for each in await log.lineage()]
        for payer in lineage:
            with suppress(InvalidConfig):  # A deploy took its agent away, and so its budget.
                budget = self._runtime.catalog.agent(payer.agent, pack).budget
                if complaint := budget and overspent(budget, payer, now()):
                    return complaint
        return overspent(self._runtime.settings.budget, lineage[-1], now())

    async def _occasion(
        self, conversation: Conversation, agent: Agent, fresh: FreshBrief | None
    ) -> Occasion:
        if digest := conversation.open_turn and conversation.open_turn.brief:
            return Occasion(conversation, agent, await self._briefs.get(digest), digest)
        assert fresh, "only a compaction goes without a turn, and so without a pinned brief"
        return Occasion(conversation, agent, Brief.model_validate_json(fresh.data), fresh.digest)

    async def _request(
        self, occasion: Occasion, start: Draft, halted: asyncio.Task[None]
    ) -> Outcome | None:
        """None if it was halted first."""
        if halted.done():
            return None
        draft = LiveDraft(self._runtime.store, occasion.conversation.ref, start)
        with running(self._requester.request(occasion, draft)) as request:
            await asyncio.wait([request, halted], return_when=asyncio.FIRST_COMPLETED)
            outcome = request.result() if request.done() else None
        if not isinstance(outcome, Answered):
            await draft.save()
        return outcome

    async def _record(self, log: Log, occasion: Occasion, outcome: Outcome | None) -> float:
        """Returns the seconds to wait before the next request."""
        conversation = log.conversation
        if turn := conversation.open_turn:
            turn.lost = 0
        # A failure of the model that was switched away from says nothing about the new one.
        switched = conversation.active_model != occasion.model
        match outcome:
            case Answered(reply, warnings):
                for notice in warnings:
                    inbox.add_notice(log, notice.kind, notice.text, notice.data)
                await replies.record_reply(log, reply, occasion.model, occasion.brief, self._label)
            case Compacted() if not switched or (outcome.summary and not outcome.in_vain):
                if turn and not outcome.error:
                    turn.attempt -= 1  # It was no attempt at the reply.
                return await compactions.record(log, outcome, self._rules(occasion))
            case Compacted():
                await replies.add_usage(log, outcome.usage)
            case ModelError() if not (switched or conversation.interrupting):
                return await retries.record_failure(log, outcome, self._rules(occasion))
        return 0

    def _label(self, call: Call) -> str:
        """What history shows of a call."""
        shown = {} if self._runtime.settings.hide_arguments else call.arguments
        redact = self._runtime.redact
        return summary(call.name, {k: redact(v) for k, v in shown.items() if isinstance(v, str)})

    def _rules(self, occasion: Occasion) -> retries.Rules:
        settings = self._runtime.settings
        order = [occasion.conversation.model]
        for name in occasion.agent.fallback_models or ():
            try:
                order.append(self._runtime.models.resolve(name))
            except InvalidConfig as problem:
                # It must not cost the turn its retries, or the fallbacks that do work.
                logger.warning("a fallback model is skipped: %s", problem)
        order = list(dict.fromkeys(order))
        later = order[order.index(occasion.model) + 1 :] if occasion.model in order else []
        fallback = next(iter(later), None)
        return retries.Rules(settings.model_attempts, settings.model_retry_seconds, fallback)

    def _conclude(self, log: Log, step: Step, delay: float = 0) -> Reply:
        """Say what comes next, and store that under the step, for a retry to find."""
        conversation = log.conversation
        turn = conversation.open_turn
        reply = Reply(
            step=step.step + 1,
            next="over",
            model=conversation.active_model,
            model_queue=self._runtime.model_queue(conversation.active_model),
        )
        if conversation.interrupting:
            pass
        elif turn and turn.open_calls:
            reply = replace(reply, next="calls", calls=turn.open_calls)
        elif conversation.wants_compaction or (turn and conversation.unanswered):
            reply = replace(reply, next="again", delay=delay)
        elif turn and turn.iteration < turn.max_iterations:
            reply = replace(reply, next="answered")
        conversation.step, conversation.last_reply = reply.step, reply
        return reply


def _concluded(conversation: Conversation, step: Step) -> Reply | None:
    """What an earlier attempt at this step stored, if one got that far."""
    turn = conversation.open_turn
    if conversation.step == step.step and (
        conversation.interrupting or not (turn and turn.open_calls)
    ):
        return None
    if conversation.step == step.step + 1 and conversation.last_reply:
        return conversation.last_reply
    raise Superseded(f"the log is at step {conversation.step}, not {step.step}")


def _new_request(log: Log) -> Draft:
    conversation = log.conversation
    conversation.requests += 1
    # A compaction between turns has no turn to keep count in.
    turn = conversation.open_turn or Turn()
    turn.attempt += 1
    turn.lost += 1
    turn.requested_at = now()
    return Draft(
        request=conversation.requests,
        turn=conversation.turn,
        iteration=turn.iteration,
        attempt=turn.attempt,
        after=conversation.cursor,
    )
