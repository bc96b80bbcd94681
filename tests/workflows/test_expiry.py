"""A request expires on time, whether or not a worker is there to see it."""

import pytest

from perdure.core.errors import Conflict
from perdure.core.record import now
from perdure.testing import call, eventually
from tests.support.stories import asked, idle, notices, results, workflow_of

pytestmark = [pytest.mark.slow, pytest.mark.perdure(approval_seconds=3, question_seconds=3)]

WRITE = call("write_file", path="a.txt", content="x")


async def asked_with_no_worker(perdure):
    conversation = perdure.conversation()
    await conversation.send("Go")
    request = await asked(conversation)
    await perdure.stop_worker()
    return conversation, request


async def expired(request):
    await eventually(lambda: now() > request.expires_at)


async def test_a_late_approval_is_refused_and_one_by_signal_becomes_a_notice(perdure, model):
    model.script(WRITE, "Never mind")
    conversation, request = await asked_with_no_worker(perdure)
    await expired(request)

    with pytest.raises(Conflict, match="expired"):
        await conversation.approve(request.call_id)
    await (await workflow_of(perdure, conversation)).signal("approve", {"call_id": request.call_id})
    await perdure.start_worker()
    await idle(conversation)

    assert [result.status for result in await results(conversation)] == ["denied"]
    assert len(await notices(conversation, "invalid_signal")) == 1


async def test_a_late_answer_is_refused(perdure, model):
    model.script(call("ask_user", question="Which?"))
    conversation, request = await asked_with_no_worker(perdure)
    await expired(request)

    with pytest.raises(Conflict, match="expired"):
        await conversation.answer(request.call_id, "The blue one")


async def test_an_approval_given_in_time_holds_and_can_be_repeated_late(perdure, model):
    model.script(WRITE, "Written")
    conversation = perdure.conversation()
    await conversation.send("Go")
    request = await asked(conversation)
    await conversation.approve(request.call_id)
    await expired(request)

    await conversation.approve(request.call_id)
    await idle(conversation)

    assert (perdure.workspace / "a.txt").exists()
