"""Real processes, killed with SIGKILL at the worst moments."""

import asyncio

import pytest

from perdure.surfaces.server.launch import stop_server
from perdure.testing import Gate, call, eventually, reply
from perdure.workers.embedded import embedded_process
from tests.support.stories import (
    asked,
    event_types,
    idle,
    notifications,
    pid_in,
    results,
    settled,
    until_file,
)

TOOLS = '''
import time
from pathlib import Path

from perdure import Deferred, ToolContext, tool


def note(context):
    with Path(context.workspace, "ledger").open("a") as ledger:
        print(context.idempotency_key, file=ledger)
    while not Path(context.workspace, "go").exists():
        time.sleep(0.01)
    return "noted"


@tool
def risky(context: ToolContext) -> str:
    """Appends a line, then waits."""
    return note(context)


@tool(idempotent=True)
def safe(context: ToolContext) -> str:
    """The same, but says that it can be repeated."""
    return note(context)


@tool
def start_ci() -> Deferred:
    """Starts a CI run."""
    return Deferred("CI")
'''
PROJECT = {"mode": "auto", "tool_modules": ["tools.py"], "files": {"tools.py": TOOLS}}


@pytest.fixture
async def perdure(perdure_project):
    await perdure_project.start(worker=False, **PROJECT)
    return perdure_project


def ledger(perdure):
    path = perdure.workspace / "ledger"
    return path.read_text().splitlines() if path.exists() else []


async def test_one_kill_in_a_stream_a_command_a_tool_and_an_approval_loses_and_repeats_nothing(
    perdure, model
):
    stream = Gate()
    model.script(reply("Hel", stream), "Hello", when="stream")
    command = f"echo once >> lines; echo $$ > pid; {until_file('go')}; echo finished"
    model.script(call("bash", command=command), "OK", when="command")
    model.script(call("risky"), "OK", when="risky")
    model.script(call("safe"), "OK", when="safe")
    model.script(call("write_file", path="approved", content="x"), "OK", when="approval")
    names = ["stream", "command", "risky", "safe"]
    conversations = {name: perdure.conversation(name) for name in names}
    conversations["approval"] = perdure.conversation("approval", mode="ask")
    worker = await perdure.spawn_worker()
    for name, conversation in conversations.items():
        await conversation.send(name)
    await stream.reached()
    await pid_in(perdure.workspace / "pid")
    await eventually(lambda: len(ledger(perdure)) == 2)
    request = await asked(conversations["approval"])

    worker.kill()
    (perdure.workspace / "go").touch()
    await conversations["approval"].approve(request.call_id)
    await perdure.start_worker()
    for conversation in conversations.values():
        assert (await idle(conversation)).last_turn.status == "completed"

    assert [m.text for m in await conversations["stream"].messages()] == ["stream", "Hello"]
    assert (perdure.workspace / "lines").read_text() == "once\n"
    (ran,) = await results(conversations["command"])
    assert (ran.status, ran.text.strip()) == ("ok", "finished")
    (risky,), (safe,) = await results(conversations["risky"]), await results(conversations["safe"])
    assert (risky.status, safe.status) == ("unknown", "ok")
    keys = ledger(perdure)
    assert sum(key.endswith(risky.call_id) for key in keys) == 1
    assert len([key for key in keys if key.endswith(safe.call_id)]) == 2
    assert len(set(keys)) == 2
    assert (perdure.workspace / "approved").exists()


@pytest.mark.slow
async def test_no_partial_is_sent_however_many_deaths_in_a_row(perdure, model):
    await perdure.restart(worker=False, model_attempts=1)
    gates = [Gate(), Gate(), Gate()]
    model.script(*(reply("Half", gate) for gate in gates), "Whole")
    conversation = perdure.conversation()
    await conversation.send("Hi")

    for gate in gates:
        worker = await perdure.spawn_worker()
        await gate.reached()
        worker.kill()
    await perdure.start_worker()
    await idle(conversation)

    assert [request.texts for request in model.requests] == [["Hi"]] * 4
    assert await event_types(conversation) == ["turn_start", "assistant_message", "turn_end"]


@pytest.mark.slow
@pytest.mark.usefixtures("both_run_lengths")
async def test_every_kind_of_task_reports_once_when_worker_and_temporal_are_both_killed(
    perdure_project, model
):
    perdure, gate = perdure_project, Gate()
    perdure.configure(**PROJECT, environ={"TEMPORAL_ADDRESS": None})
    model.script(
        [
            call("background_task", description="Child", prompt="child", agent="general"),
            call("bash", command=f"echo once >> lines; {until_file('go')}", background=True),
            call("start_ci"),
            call("wake_me", after_seconds=3),
        ],
        when="lead",
    )
    model.always("Noted", when="lead")
    model.script(call("list_files"), reply("Hal", gate), "Whole", when="child")
    server = await perdure.spawn_server()
    lead = perdure.conversation()
    await lead.ask("lead")
    await gate.reached()

    temporal = embedded_process(perdure.settings.paths)
    server.kill()
    temporal.kill()
    (perdure.workspace / "go").touch()
    try:
        await perdure.spawn_server()
        await lead.complete((await lead.tasks())[2].task_id)
        await settled(lead)

        tasks = await lead.tasks()
        assert [task.status for task in tasks] == ["success"] * 4
        reported = [message.task_id for message in await notifications(lead)]
        assert sorted(reported) == sorted(task.task_id for task in tasks)
        assert (perdure.workspace / "lines").read_text() == "once\n"
    finally:
        await asyncio.to_thread(stop_server, perdure.folder, perdure.environ | {"PERDURE_URL": ""})
