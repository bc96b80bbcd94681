from pathlib import Path

import pytest

from perdure.testing import Gate, call, eventually, reply

SHOP = Path(__file__).with_name("shop.py")
pytestmark = [pytest.mark.asyncio, pytest.mark.perdure(tool_modules=[SHOP])]


async def test_it_looks_the_order_up(perdure, model):
    model.script(call("find_order", order_id="7"), "It has shipped.")

    answer = await perdure.conversation(agent="support").ask("Where is order 7?")

    assert answer.text == "It has shipped."
    assert model.requests[1].last.text == "shipped"


async def test_a_refund_waits_for_a_person(perdure, model):
    model.script(call("refund", order_id="8"), "I may not.")
    conversation = perdure.conversation(agent="support")
    await conversation.send("Refund order 8")

    async def pending():
        return (await conversation.status()).pending

    [request] = await eventually(pending)
    await conversation.deny(request.call_id, "ask the manager")

    assert "ask the manager" in (await model.received(2)).last.text
    assert not (perdure.workspace / "refunds.txt").exists()


@pytest.mark.perdure(mode="auto")
async def test_a_crash_does_not_refund_twice(perdure, model):
    gate = Gate()
    model.script(call("refund", order_id="8"), reply("Ref", gate), "Refunded.")
    await perdure.conversation(agent="support").send("Refund order 8")
    await gate.reached()

    await perdure.crash_worker()
    await perdure.start_worker()

    assert (await model.received(3)).last.text == "refunded"
    assert (perdure.workspace / "refunds.txt").read_text() == "8\n"
