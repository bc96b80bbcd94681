"""An activity commits, and its worker is lost before Temporal hears of it."""

from contextlib import asynccontextmanager

from perdure.core.errors import Unavailable
from perdure.testing import call
from tests.support.stories import emitted, results


def lose_the_report_of(store, event_type):
    """Fail the first edit that emits this event, after it has committed."""
    edit = store.edit

    @asynccontextmanager
    async def edit_then_fail(**options):
        async with edit(**options) as edited:
            yield edited
        if any(event.type == event_type for log in edited.logs.values() for event in log.emitted):
            store.edit = edit
            raise Unavailable("the commit's acknowledgement was lost")

    store.edit = edit_then_fail


async def test_a_sync_subagent_starts_though_the_attempt_that_made_it_was_lost(perdure, model):
    lose_the_report_of(perdure.service.runtime.store, "task_started")
    work = {"description": "Look", "prompt": "Look around.", "agent": "general", "sync": True}
    model.script(call("background_task", **work), "Done.")
    model.script("Found it.", when="Look around.")
    conversation = perdure.conversation()

    await conversation.send("Go.")

    assert (await emitted(conversation, "turn_end")).text == "Done."
    assert (await results(conversation))[0].text.startswith("Found it.")
