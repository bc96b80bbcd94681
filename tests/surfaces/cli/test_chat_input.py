"""The chat's input, driven through a pipe in this process."""

import asyncio

from prompt_toolkit.application import create_app_session
from prompt_toolkit.input import create_pipe_input

from perdure.core import limits
from perdure.surfaces.cli.chat.chat import Chat
from perdure.testing import call, eventually
from tests.support.stories import asked


async def test_an_answer_that_is_refused_comes_back_to_be_edited(perdure, model, tmp_path):
    model.script(call("ask_user", question="Which log?"), "Thanks.")
    conversation, too_long = perdure.conversation(), "x" * (limits.ANSWER_BYTES + 1)
    await conversation.send("Go")
    await asked(conversation)

    with create_pipe_input() as keys, create_app_session(input=keys):
        chat = Chat(perdure.client, await conversation.status(), tmp_path / "history")
        running = asyncio.create_task(chat.run())
        await eventually(chat.is_asking)

        chat.on_submit(too_long)

        await eventually(lambda: chat.screen.draft == too_long)
        assert chat.is_asking()
        chat.screen.leave()
        await running
