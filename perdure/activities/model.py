"""The model activity: admit the inbox, make one request, record what came of it."""

import asyncio
from dataclasses import replace

from perdure.activities.briefs import Briefs
from perdure.activities.drafts import LiveDraft
from perdure.activities.failures import Superseded
from perdure.activities.liveness import halt, running
from perdure.activities.prompts import Prompts
from perdure.activities.runtime import Runtime
from perdure.agents.agent import Agent
from perdure.core import limits
from perdure.core.budgets import overspent
from perdure.core.calls import Call, summary
from perdure.core.control import Reply, Step
from perdure.core.conversation import Conversation, Draft
from perdure.core.errors import InvalidConfig, InvalidMobpack
from perdure.core.model import Brief, ModelError, ModelReply, ModelRequest
from perdure.core.record import now
from perdure.core.status import TurnError
from perdure.store.log import Log
from perdure.transitions import inbox, replies, turns


class ModelCalls:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._briefs = Briefs(runtime)
        self._prompts = Prompts(runtime)

    async def call(self, step: Step) -> Reply:
        try:
            return await self._call(step)
        except (InvalidConfig, InvalidMobpack) as problem:
            # A deploy took away the agent, the provider or its key.
            error = TurnError(code=problem.code, message=problem.message, retriable=True)
            async with self._runtime.store.log(step.conversation) as log:
                if known := _concluded(log.conversation, step):
                    return known
                await turns.admit_and_fail(log, step.admit_through, error)
                return self._conclude(log, step)

    async def _call(self, step: Step) -> Reply:
        store = self._runtime.store
        conversation = await store.conversation(step.conversation)
        if known := _concluded(conversation, step):
            return known
        agent, _ = await self._runtime.definition(conversation)
        has_brief = conversation.open_turn and conversation.open_turn.brief
        fresh = None if has_brief else await self._briefs.fresh(conversation)

        with halt(store, step.conversation, lambda later: later.step == step.step) as halted:
            async with store.log(step.conversation) as log:
                if known := _concluded(log.conversation, step):
                    return known
                if not await self._begin(log, step, agent):
                    return self._conclude(log, step)
                if fresh and not log.turn.brief:
                    await self._briefs.pin(log, fresh)
                start = _new_request(log)
            conversation, digest = log.conversation, log.turn.brief or ""
            brief = await self._briefs.get(digest)
            outcome = await self._request(conversation, agent, brief, start, halted)

        async with store.log(step.conversation) as log:
            if known := _concluded(log.conversation, step):
                return known
            if log.conversation.requests != start.request:
                raise Superseded("a later attempt has taken over this request")
            return await self._record(log, step, agent, brief, outcome)

    async def _begin(self, log: Log, step: Step, agent: Agent) -> bool:
        """Admit the inbox. False if there is to be no request."""
        conversation, settings = log.conversation, self._runtime.settings
        if conversation.interrupting:
            return False
        if conversation.open_turn and log.turn.iteration >= log.turn.max_iterations:
            if conversation.unanswered:
                await turns.finish(log, "max_iterations_exceeded")
            return False
        await turns.admit(log, step.admit_through)
        conversation.wants_compaction = False
        if not conversation.open_turn or not conversation.unanswered:
            return False
        log.turn.max_iterations = agent.max_iterations or settings.max_iterations
        if complaint := await self._overspent(log, agent):
            inbox.add_notice(log, "budget", complaint)
            await turns.finish(log, "budget_exceeded")
            return False
        if log.turn.lost >= limits.LOST_ATTEMPTS:
            await turns.fail(log, turns.WORKERS_LOST)
            return False
        return True

    async def _overspent(self, log: Log, agent: Agent) -> str | None:
        root = (await log.lineage())[-1].conversation
        own = agent.budget and overspent(agent.budget, log.conversation, now())
        return own or overspent(self._runtime.settings.budget, root, now())

    async def _request(
        self,
        conversation: Conversation,
        agent: Agent,
        brief: Brief,
        start: Draft,
        halted: asyncio.Task[None],
    ) -> ModelReply | ModelError | None:
        """None if it was halted first."""
        assert conversation.open_turn and conversation.open_turn.brief
        model, models = conversation.active_model, self._runtime.models
        prompt = await self._prompts.of(conversation, conversation.open_turn.brief)
        request = ModelRequest(
            model=model.partition(":")[2],
            brief=brief,
            entries=prompt.entries,
            variant=agent.variant,
            max_tokens=agent.max_tokens,
            temperature=agent.temperature,
        )
        if halted.done():
            return None
        draft = LiveDraft(self._runtime.store, conversation.ref, start)
        with running(draft.keep_saved()), running(models.reply(model, request, draft)) as asking:
            await asyncio.wait([asking, halted], return_when=asyncio.FIRST_COMPLETED)
            finished = asking.done()
        try:
            if finished:
                reply = asking.result()
                return replace(reply, usage=models.price(model, reply.usage))
        except ModelError as error:
            await draft.save()
            return error
        await draft.save()
        return None

    async def _record(
        self,
        log: Log,
        step: Step,
        agent: Agent,
        brief: Brief,
        outcome: ModelReply | ModelError | None,
    ) -> Reply:
        settings, delay = self._runtime.settings, 0.0
        log.turn.lost = 0
        if isinstance(outcome, ModelReply):
            await replies.record_reply(log, outcome, brief, self._label)
        elif outcome and not log.conversation.interrupting:
            fallback = self._fallback(log.conversation, agent)
            rules = replies.RetryRules(
                settings.model_attempts, settings.model_retry_seconds, fallback
            )
            delay = await replies.record_failure(log, outcome, rules)
        return self._conclude(log, step, delay)

    def _label(self, call: Call) -> str:
        """What history shows of a call."""
        shown = {} if self._runtime.settings.hide_arguments else call.arguments
        redact = self._runtime.redact
        return summary(call.name, {k: redact(v) for k, v in shown.items() if isinstance(v, str)})

    def _fallback(self, conversation: Conversation, agent: Agent) -> str | None:
        named = map(self._runtime.models.resolve, agent.fallback_models or ())
        order = list(dict.fromkeys([conversation.model, *named]))
        if conversation.active_model not in order:
            return None
        return next(iter(order[order.index(conversation.active_model) + 1 :]), None)

    def _conclude(self, log: Log, step: Step, delay: float = 0) -> Reply:
        """Say what comes next, and store that under the step, for a retry to find."""
        conversation = log.conversation
        turn = conversation.open_turn
        reply = Reply(
            step=step.step + 1,
            next="over",
            model_queue=self._runtime.model_queue(conversation.active_model),
        )
        if turn and not conversation.interrupting:
            if turn.open_calls:
                reply = replace(reply, next="calls", calls=turn.open_calls)
            elif conversation.unanswered:
                reply = replace(reply, next="again", delay=delay)
            elif turn.iteration < turn.max_iterations:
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
    conversation, turn = log.conversation, log.turn
    conversation.requests += 1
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
