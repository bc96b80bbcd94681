import asyncio
import re

import pytest

from perdure.core.errors import ConversationNotFound, InvalidRequest, TooLarge
from perdure.testing import Gate, call, eventually, fail, reply
from tests.support.stories import (
    emitted,
    event_types,
    events_of,
    idle,
    notifications,
    run_closed,
    workflow_of,
)

BUILD = {"task_id": "build-1", "kind": "external", "status": "success", "title": "Build"}


@pytest.fixture
async def conversation(perdure):
    conversation = perdure.conversation()
    await conversation.create()
    return conversation


async def test_a_completion_wakes_an_idle_conversation_with_one_message(conversation, model):
    model.script("The build passed")

    await conversation.complete("build-1", title="Build", detail="42 tests", output_path="/log")
    await idle(conversation)

    (message,) = (await emitted(conversation, "turn_start")).messages
    assert (message.role, message.simulated) == ("user", True)
    assert (message.reason, message.task_id) == ("background_task_completion", "build-1")
    assert message.title == "Build"
    assert model.requests[0].texts == [message.text]
    assert re.fullmatch(
        r"<timestamp>[^<]+</timestamp>\n<system_notification>\n"
        r"kind: external\nstatus: success\ntask_id: build-1\ntitle: Build\n"
        r"detail: 42 tests\noutput_path: /log\n"
        r"</system_notification>\n<user_query>\n.*Tell the user briefly.*\n</user_query>",
        message.text,
    )


@pytest.mark.usefixtures("both_run_lengths")
async def test_a_completion_during_a_turn_joins_it(conversation, model):
    gate = Gate()
    model.script(reply("First noted", hold=gate), "Second noted")
    await conversation.complete("one")
    await gate.reached()

    await conversation.complete("two")
    gate.open()
    await idle(conversation)

    first, answer, second = model.requests[1].texts
    assert ("task_id: one" in first, answer, "task_id: two" in second) == (
        True,
        "First noted",
        True,
    )
    assert len(model.requests) == 2
    assert (await event_types(conversation)).count("turn_start") == 1


@pytest.mark.usefixtures("both_run_lengths")
@pytest.mark.perdure(idle_seconds=0)
async def test_the_same_completion_wakes_the_model_once_however_it_is_repeated(
    perdure, conversation, model
):
    model.script(call("list_files"), "Noted", "Hello")
    await asyncio.gather(*(conversation.complete(**BUILD) for _ in range(5)))
    await idle(conversation)
    await run_closed(perdure, conversation)
    await perdure.restart(idle_seconds=300)

    await conversation.complete(**BUILD)
    await conversation.ask("Hi")
    handle = await workflow_of(perdure, conversation)
    await handle.signal("completion", BUILD)
    await handle.signal("marker")
    await emitted(conversation, "notice")

    assert len(await notifications(conversation)) == 1
    assert ((await conversation.status()).state, len(model.requests)) == ("idle", 3)


async def test_fifty_completions_together_keep_their_order_and_cost_one_request(
    perdure, conversation, model
):
    model.script("All noted")
    await perdure.stop_worker()
    names = [f"job-{number}" for number in range(50)]
    for name in names:
        await conversation.complete(name)

    await perdure.start_worker()
    await idle(conversation)

    (request,) = model.requests
    assert [re.search(r"task_id: (\S+)", text)[1] for text in request.texts] == names


async def test_completions_that_race_the_end_of_a_turn_and_of_a_run_are_never_lost(
    perdure_project, model
):
    # With the sweep as good as off, only the workflow's own last look can save one.
    await perdure_project.start(idle_seconds=0.01, sweep_seconds=3600)
    model.always("Noted")
    conversation = perdure_project.conversation()
    await conversation.create()
    names = [f"job-{number}" for number in range(25)]

    for number, name in enumerate(names):
        await conversation.complete(name)
        await eventually(lambda name=name: any(name in r.last.text for r in model.requests))
        await asyncio.sleep(number * 0.004)  # Each lands a little later in the closing.

    await idle(conversation)
    assert [message.task_id for message in await notifications(conversation)] == names


async def test_a_plain_temporal_signal_is_a_completion_too(perdure, conversation, model):
    model.script("Noted")
    status = await conversation.status()

    await perdure.temporal.start_workflow(
        "perdure.Conversation",
        {"conversation_id": status.id},
        id=status.workflow_id,
        task_queue=perdure.service.runtime.task_queue,
        start_signal="completion",
        start_signal_args=[BUILD],
    )

    assert (await emitted(conversation, "turn_end")).text == "Noted"
    assert "title: Build" in model.requests[0].last.text


async def test_a_malformed_signal_becomes_a_notice_and_harms_nothing(perdure, conversation, model):
    model.script("Hello", "Still here")
    await conversation.ask("Hi")
    handle = await workflow_of(perdure, conversation)

    for payload in ({"task_id": 7}, "text", b"\xff\x00", BUILD | {"detail": "x" * 500_000}):
        await handle.signal("completion", payload)
    await handle.signal("completion")
    await handle.signal("InputStored")

    assert (await conversation.ask("Well?")).text == "Still here"
    notices = await events_of(conversation, "notice")
    assert [notice.kind for notice in notices] == ["invalid_signal"] * 6
    assert "task_id" in notices[0].text
    assert "limit" in notices[3].text


async def test_a_bad_completion_is_refused_to_its_sender(perdure, conversation):
    route = "/v1/conversations/test/completions"

    with pytest.raises(InvalidRequest, match="status"):
        await perdure.client.request("POST", route, json=BUILD | {"status": "done"})
    for size in (300_000, 10_000_000):
        with pytest.raises(TooLarge):
            await conversation.complete("build-1", detail="x" * size)
    with pytest.raises(ConversationNotFound):
        await perdure.conversation("nobody").complete("build-1")

    assert await conversation.log() == []


@pytest.mark.parametrize("call_id", [None, "", "call_7"])
async def test_a_completion_s_id_is_made_of_its_kind_task_and_call(conversation, model, call_id):
    model.script("Noted")

    id = await conversation.complete("build-1", kind="shell", tool_call_id=call_id)
    await idle(conversation)

    assert id == f"background-completed:shell:build-1:{call_id or ''}"
    assert [message.id for message in await notifications(conversation)] == [id]


@pytest.mark.perdure(model_attempts=1)
async def test_the_retry_of_a_completion_s_turn_may_say_nothing(conversation, model):
    model.script(fail(500, "Down"), "")
    await conversation.complete("build-1")
    assert (await idle(conversation)).last_turn.status == "error"

    await conversation.retry()

    assert (await idle(conversation)).last_turn.status == "completed"
