"""The fixtures, and what the plugin does to a project that does not use them."""

import asyncio
import subprocess
import sys

import pytest

from perdure import tool
from perdure.testing import Gate, Perdure, ScriptedModel, call, eventually, reply
from tests.support.stories import is_running, pid_in, results, settled


def run_pytest(folder, source, *options):
    (folder / "test_it.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_a_project_that_does_not_use_it_pays_nothing_and_keeps_its_own_fixtures(tmp_path):
    source = """
import sys, pytest

@pytest.fixture
def model():
    return "ours"

def test_it(model):
    assert model == "ours"
    ours = {name for name in sys.modules if name.startswith(("perdure", "temporalio"))}
    assert ours == {"perdure", "perdure.testing", "perdure.testing.plugin"}
"""
    done = run_pytest(tmp_path, source, "-p", "no:asyncio", "-p", "no:schemathesis")
    assert done.returncode == 0, done.stdout


@pytest.mark.slow
def test_temporal_does_not_outlive_a_test_run_that_is_killed(tmp_path):
    source = "import os\ndef test_it(temporal_address):\n    os.kill(os.getpid(), 9)\n"
    run_pytest(tmp_path, source, f"--basetemp={tmp_path}/base")
    [record] = tmp_path.glob("base/temporal0/projects/*/temporal/pid")
    asyncio.run(eventually(lambda: not is_running(int(record.read_text()))))


async def test_a_crash_cuts_a_tool_off_whatever_the_time_to_drain(perdure_project, model):
    gate, calls = Gate(), []

    @tool
    async def charge() -> str:
        """Charge the card."""
        calls.append(1)
        await gate.hold()

    perdure = perdure_project
    await perdure.start(tools=[charge], mode="auto", drain_seconds=600)
    model.script(call("charge"), "I cannot tell.")
    await perdure.conversation().send("Pay")
    await gate.reached()

    await perdure.crash_worker()
    assert await results(perdure.conversation()) == []
    await perdure.start_worker()

    await settled(perdure.conversation())
    assert [result.status for result in await results(perdure.conversation())] == ["unknown"]
    assert calls == [1]


@pytest.mark.slow
async def test_real_processes_take_over_at_the_same_address_and_can_be_killed(perdure, model):
    gate = Gate()
    model.script(reply("Hel", gate), "Hello")
    server = await perdure.spawn_server(worker=False)
    worker = await perdure.spawn_worker()
    answer = asyncio.create_task(perdure.conversation().ask("Hi"))
    await gate.reached()

    worker.kill()
    server.kill()
    await gate.abandoned()
    await perdure.start()

    assert (await answer).text == "Hello"


async def test_nothing_is_left_running_afterwards(tmp_path, temporal_address, temporal):
    with ScriptedModel() as model:
        async with Perdure(tmp_path, model, temporal_address) as perdure:
            await perdure.start(mode="auto")
            model.script(call("bash", command="echo $$ > pid; sleep 600", background=True), "On.")
            await perdure.conversation().ask("Start it")
            job = await pid_in(perdure.workspace / "pid")
            workflow_id = (await perdure.conversation().status()).workflow_id
    assert not is_running(job)
    assert (await temporal.get_workflow_handle(workflow_id).describe()).status.name == "TERMINATED"


def test_a_developers_own_keys_and_servers_are_not_inherited(monkeypatch, tmp_path, model):
    monkeypatch.setenv("GEMINI_API_KEY", "real")
    monkeypatch.setenv("PERDURE_DATABASE_URL", "real")
    assert "real" not in Perdure(tmp_path, model, "127.0.0.1:1").environ.values()


async def test_an_ask_that_nobody_will_approve_fails_and_says_why(perdure, model, monkeypatch):
    monkeypatch.setattr("perdure.testing.waiting.PATIENCE", 0.05)
    model.script(call("write_file", path="a", content="A"))

    with pytest.raises(AssertionError, match="waits for the approval of write_file"):
        await perdure.conversation().ask("Write")
