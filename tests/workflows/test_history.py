import pytest

from perdure import tool
from perdure.settings.schema import FileSettings
from perdure.testing import call, eventually
from tests.support.stories import run_closed, workflow_of

MARK = "a body that history must not hold "


@tool(risk="read")
def fetch(note: str) -> str:
    """Returns 5 KB."""
    return MARK * 150


@pytest.mark.perdure(tools=[fetch], run_iterations=1000, hide_arguments=True)
async def test_history_holds_no_bodies_and_grows_evenly_whatever_the_transcript(perdure, model):
    model.script(*[call("fetch", note=MARK)] * 100, MARK)
    conversation = perdure.conversation()

    answer = await conversation.ask(MARK * 24_000)

    assert answer.status == "completed"
    history = await (await workflow_of(perdure, conversation)).fetch_history()
    events = [event.SerializeToString() for event in history.events]
    assert not any(MARK.encode() in event for event in events)
    assert sum(map(len, events)) / 100 < 3000


@pytest.mark.perdure(run_iterations=2)
async def test_a_long_turn_continues_as_new_in_its_middle(perdure, model):
    model.script(*[call("list_files")] * 3, "Done")
    conversation = perdure.conversation()

    await conversation.ask("Go")

    handle = await workflow_of(perdure, conversation)
    started = (await handle.fetch_history()).events[0].workflow_execution_started_event_attributes
    assert started.continued_execution_run_id
    assert (await conversation.status()).turn == 1


@pytest.mark.perdure(idle_seconds=0.05)
async def test_an_idle_run_closes_and_the_next_message_opens_one_from_the_log(perdure, model):
    model.script("Hello", "Again")
    conversation = perdure.conversation()
    await conversation.ask("Hi")
    await run_closed(perdure, conversation)
    handle = await workflow_of(perdure, conversation)
    first_run = (await handle.describe()).run_id

    await conversation.ask("Back")

    assert (await handle.describe()).run_id != first_run
    assert model.requests[1].texts == ["Hi", "Hello", "Back"]


@pytest.mark.perdure(reconcile_seconds=0.05)
async def test_a_look_at_waiting_tasks_costs_few_enough_events_for_fifty_an_hour(perdure, model):
    model.script(call("wake_me", after_seconds=3600), "Set")
    conversation = perdure.conversation()
    await conversation.ask("Remind me")
    handle = await workflow_of(perdure, conversation)

    async def firings_since_the_turn():
        events = (await handle.fetch_history()).events
        fired = [e.event_id for e in events if e.HasField("timer_fired_event_attributes")]
        return fired[-3:] if len(fired) > 8 else None

    before, between, _ = await eventually(firings_since_the_turn)

    looks_an_hour = 3600 / FileSettings().reconcile_seconds
    assert (between - before) * looks_an_hour < 50
