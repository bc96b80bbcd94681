"""A database that crashes loses its unsynced commits. Nothing that matters may be among them."""

from contextlib import asynccontextmanager, suppress

import asyncpg
import psutil
import pytest

from perdure import tool
from perdure.testing import Gate, call, eventually, reply
from tests.support.stories import asked, emitted, results, settled, until_file

pytestmark = pytest.mark.slow


@asynccontextmanager
async def then_crashing(postgres):
    """Inside, only a synced commit reaches the disk. On the way out, the server crashes."""

    async def wal_writer():
        with suppress(OSError, asyncpg.PostgresError, asyncpg.InterfaceError):
            sql = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'"
            return next((row["pid"] for row in await postgres.sql(sql)), None)
        return None

    async def is_back():
        return await wal_writer() not in (None, writer.pid)

    writer = psutil.Process(await eventually(wal_writer))
    writer.suspend()
    try:
        yield
    finally:
        writer.kill()
    await eventually(is_back)


async def test_a_question_is_still_there_to_answer(postgres, perdure, model):
    model.script(call("ask_user", question="Which?"), "Done.")
    conversation = perdure.conversation()
    async with then_crashing(postgres):
        await conversation.send("Go.")
        request = await asked(conversation)

    await conversation.answer(request.call_id, "This one.")
    assert (await emitted(conversation, "turn_end")).text == "Done."


async def test_a_repeatable_call_is_still_there_to_approve(postgres, perdure_project, model):
    @tool(idempotent=True)
    def upsert() -> str:
        """May be repeated."""
        return "stored"

    await perdure_project.start(tools=[upsert])
    model.script(call("upsert"), "Done.")
    conversation = perdure_project.conversation()
    async with then_crashing(postgres):
        await conversation.send("Go.")
        request = await asked(conversation)

    await conversation.approve(request.call_id)
    await emitted(conversation, "turn_end")
    assert [result.text for result in await results(conversation)] == ["stored"]


async def test_a_parent_does_not_wait_for_a_subagent_that_was_forgotten(postgres, perdure, model):
    gate = Gate()
    work = {"description": "Look", "prompt": "Look around.", "agent": "general", "sync": True}
    model.script(call("background_task", **work), "Done.")
    model.always(reply("Found it.", hold=gate), when="Look around.")
    conversation = perdure.conversation()
    async with then_crashing(postgres):
        await conversation.send("Go.")
        await gate.reached()

    gate.open()
    assert (await emitted(conversation, "turn_end")).text == "Done."
    assert (await results(conversation))[0].text.startswith("Found it.")


async def test_a_job_that_is_being_watched_is_still_a_task(postgres, perdure_project, model):
    await perdure_project.start(mode="auto")
    gate = Gate()
    model.script(call("bash", command=until_file("go"), background=True))
    model.always(reply("Noted.", hold=gate))
    conversation = perdure_project.conversation()
    async with then_crashing(postgres):
        await conversation.send("Go.")
        await gate.reached()
        await perdure_project.crash_worker()

    assert [task.status for task in (await conversation.status()).tasks] == ["running"]
    gate.open()
    (perdure_project.workspace / "go").touch()
    await perdure_project.start_worker()
    assert [task.status for task in (await settled(conversation)).tasks] == ["success"]


async def test_a_run_that_continues_as_new_is_not_taken_for_a_terminated_one(
    postgres, perdure_project, model
):
    await perdure_project.start(run_iterations=1)
    gate = Gate()
    model.always(
        lambda request: (
            "Done." if request.last.role == "tool" else reply(call("list_files"), hold=gate)
        )
    )
    conversation = perdure_project.conversation()
    await perdure_project.stop_worker()
    await conversation.send("Go.")
    async with then_crashing(postgres):
        await perdure_project.start_worker()
        await gate.reached()
        await perdure_project.crash_worker()

    gate.open()
    await perdure_project.start_worker()
    assert (await settled(conversation)).last_turn.status == "completed"


async def test_events_that_a_reader_saw_in_mid_turn_are_not_taken_back(postgres, perdure, model):
    gate = Gate()
    model.script(call("list_files"), reply("Done.", hold=gate))
    conversation = perdure.conversation()
    async with then_crashing(postgres):
        await conversation.send("Go.")
        await gate.reached()
        seen = await conversation.log()

    assert await conversation.log() == seen
