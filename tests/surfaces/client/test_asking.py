import asyncio
import io

import pytest
from PIL import Image
from pydantic import BaseModel, field_validator

from perdure.core import limits
from perdure.core.errors import InvalidRequest, TooLarge
from perdure.surfaces.client import TurnFailed, TurnInterrupted
from perdure.surfaces.client.uploads import upload_of
from perdure.testing import Gate, call, fail, reply
from tests.support.stories import asked


class Verdict(BaseModel):
    guilty: bool
    years: int

    @field_validator("years")
    @classmethod
    def is_lawful(cls, years):
        assert years < 100
        return years


async def test_ask_returns_the_answer_and_its_usage(perdure, model):
    model.script(reply("Paris", usage=(12, 3)))
    answer = await perdure.conversation().ask("The capital of France?")
    assert (str(answer), answer.status, answer.turn) == ("Paris", "completed", 1)
    assert (answer.usage.input_tokens, answer.usage.output_tokens) == (12, 3)


async def test_ask_waits_past_the_turn_that_was_running(perdure, model):
    gate = Gate()
    model.script(reply("first", hold=gate), "second")
    conversation = perdure.conversation()
    await conversation.send("one")
    await gate.reached()
    send, sent = conversation.send, asyncio.Event()

    async def send_and_tell(*arguments, **options):
        id = await send(*arguments, **options)
        sent.set()
        return id

    conversation.send = send_and_tell
    asking = asyncio.create_task(conversation.ask("two", if_busy="queue"))
    await sent.wait()
    gate.open()
    assert (await asking).text == "second"


async def test_asking_again_with_the_same_id_gives_the_same_reply_and_costs_nothing(perdure, model):
    model.script("once", "something else")
    await perdure.conversation().ask("hi", id="greeting")
    await perdure.conversation().ask("more")
    assert (await perdure.conversation().ask("hi", id="greeting")).text == "once"
    assert len(model.requests) == 2


async def test_a_failed_turn_raises_with_its_code(perdure, model):
    model.script(fail(400, "no such parameter"))
    conversation = perdure.conversation()
    with pytest.raises(TurnFailed, match="no such parameter") as raised:
        await conversation.ask("hi")
    assert raised.value.code == (await conversation.status()).last_turn.error.code


async def test_an_interrupted_turn_raises(perdure, model):
    gate = Gate()
    model.script(reply("one ", gate, "two"))
    asking = asyncio.create_task(perdure.conversation().ask("count"))
    await gate.reached()
    await perdure.conversation().interrupt()
    with pytest.raises(TurnInterrupted):
        await asking


@pytest.mark.perdure(max_iterations=1)
@pytest.mark.slow
async def test_a_turn_that_hits_a_limit_says_so_and_has_no_output(perdure, model):
    model.always(call("list_files"))
    assert (await perdure.conversation("a").ask("look")).status == "max_iterations_exceeded"
    with pytest.raises(TurnFailed, match="max_iterations_exceeded"):
        await perdure.conversation("b").ask("look", output=Verdict)


async def test_ask_gives_a_typed_output_and_runs_the_types_own_checks(perdure, model):
    model.script('{"guilty": true, "years": 2}', '{"guilty": true, "years": 200}')
    conversation = perdure.conversation()
    assert (await conversation.ask("Well?", output=Verdict)).output == Verdict(guilty=True, years=2)
    with pytest.raises(TurnFailed) as raised:
        await conversation.ask("And him?", output=Verdict)
    assert raised.value.code == "invalid_output"


@pytest.mark.slow
async def test_ask_waits_through_an_approval(perdure, model):
    model.script(call("write_file", path="a.txt", content="A"), "written")
    conversation = perdure.conversation()
    await conversation.create()
    asking = asyncio.create_task(conversation.ask("write"))
    await conversation.approve((await asked(conversation)).call_id)
    assert (await asking).text == "written"
    assert (perdure.workspace / "a.txt").read_text() == "A"


async def test_files_are_attached_by_path_and_can_be_read_back(perdure, model, tmp_path):
    picture = io.BytesIO()
    Image.new("RGB", (4, 4)).save(picture, "PNG")
    (tmp_path / "shot").write_bytes(picture.getvalue())
    (tmp_path / "app.ts").write_text("let answer = 42")
    model.script("seen")
    conversation = perdure.conversation()
    await conversation.ask("look", attachments=[tmp_path / "shot", str(tmp_path / "app.ts")])
    shot, source = (await conversation.messages())[0].attachments
    assert (shot.media_type, source.media_type[:5]) == ("image/png", "text/")
    assert await conversation.attachment(shot.digest) == picture.getvalue()
    assert b"let answer = 42" in model.requests[0].raw


def test_a_file_that_cannot_be_attached_is_named(tmp_path):
    with pytest.raises(InvalidRequest, match=r"cannot attach .*gone\.pdf: No such file"):
        upload_of(tmp_path / "gone.pdf")
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(limits.ATTACHMENT_BYTES + 1)
    with pytest.raises(TooLarge, match="huge: the limit is 20 MiB"):
        upload_of(tmp_path / "huge")


async def test_an_id_cannot_reach_another_route(perdure):
    for id in ("", "a/../b", "a?x=1", "a\n"):
        with pytest.raises(InvalidRequest, match="cannot be the id"):
            perdure.conversation(id)
    await perdure.conversation("a.b").create()
    assert (await perdure.conversation("a.b").status()).id == "a.b"
