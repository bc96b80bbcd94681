"""Several workers and several projects on one Temporal server and one database."""

import asyncio
from functools import partial

import pytest

from perdure import Agent
from perdure.testing import Gate, ScriptedModel, call, eventually, reply
from perdure.testing.project import Perdure
from perdure.workers import worker
from tests.support.cluster import Operator
from tests.support.stories import (
    emitted,
    events_of,
    idle,
    notifications,
    pid_in,
    reaches,
    results,
    settled,
    until_file,
)

pytestmark = pytest.mark.slow


@pytest.fixture
async def fleet(perdure_project, postgres):
    """The API is in this process. Workers are real ones."""
    await perdure_project.start(worker=False, mode="auto", project=perdure_project.settings.name)
    return perdure_project


async def worker_on(fleet, host, **environ):
    """A host has a workspace and a home of its own."""
    workspace = fleet.folder / host
    workspace.mkdir(exist_ok=True)
    (workspace / "name").write_text(host)
    home = fleet.folder.parent / "home" if host == "north" else fleet.folder.parent / host
    return await fleet.spawn_worker(
        PERDURE_HOST=host, PERDURE_WORKSPACE=host, PERDURE_HOME=str(home), **environ
    )


async def test_workspace_tools_stay_on_the_host_that_first_ran_one(fleet, model):
    await worker_on(fleet, "north")
    model.script(call("read_file", path="name"), "OK")
    conversation = fleet.conversation()
    await conversation.ask("Where?")

    await worker_on(fleet, "south")
    both = [call("bash", command="cat name"), call("read_file", path="name")]
    model.script(both, "Child done", when="Child")
    child = call("background_task", description="d", prompt="Child", agent="general", sync=True)
    model.script(*[both] * 6, child, "OK")
    await conversation.ask("And now?")

    (task,) = await conversation.tasks()
    outputs = (await results(conversation))[:-1] + await results(
        fleet.conversation(task.subagent_id)
    )
    assert len(outputs) == 15 and all("north" in result.text for result in outputs)


async def test_a_lost_host_shows_in_the_status_and_its_call_fails_in_time(fleet, model):
    north = await worker_on(fleet, "north", PERDURE_HOST_SECONDS="6")
    model.script(
        call("bash", command=until_file("go"), background=True),
        call("bash", command=f"echo $$ > pid; {until_file('go')}"),
        call("read_file", path="name"),
    )
    model.always("It is gone")
    conversation = fleet.conversation()
    await conversation.send("Go")
    await pid_in(fleet.folder / "north" / "pid")
    await worker_on(fleet, "south", PERDURE_HOST_SECONDS="6")
    north.kill()

    status = await reaches(conversation, lambda status: status.blocked)
    assert '"north"' in status.blocked and "after 6 s" in status.blocked
    status = await settled(conversation)
    _, started, unstarted = await results(conversation)
    assert (started.status, unstarted.status) == ("unknown", "error")
    assert 'not executed: the host "north"' in unstarted.text
    assert (status.blocked, status.tasks[0].reason) == (None, "lost")


async def test_a_host_that_comes_back_takes_up_its_calls_and_its_wait_can_be_interrupted(
    fleet, model
):
    north = await worker_on(fleet, "north")
    model.script(
        call("read_file", path="name"), "OK", *[call("bash", command="cat name")] * 2, "OK"
    )
    conversation = fleet.conversation()
    await conversation.ask("Where?")
    north.kill()
    await worker_on(fleet, "south")

    await conversation.send("Again")
    await reaches(conversation, lambda status: status.blocked)

    async def temporal_says_so_too():
        return "needs the host north" in await Operator(fleet).details()

    await eventually(temporal_says_so_too)
    await conversation.interrupt()
    assert (await idle(conversation)).blocked is None

    await conversation.send("Once more")
    await reaches(conversation, lambda status: status.blocked)
    await worker_on(fleet, "north")
    await idle(conversation)
    _, interrupted, resumed = await results(conversation)
    assert (interrupted.status, resumed.text.strip()) == ("interrupted", "north")


async def test_sigterm_lets_a_reply_finish_and_hands_a_command_over(fleet, model):
    stream = Gate()
    model.script(reply("One ", stream, "piece"), when="Talk")
    model.script(call("bash", command=f"echo $$ >> pid; {until_file('go')}"), "Ran", when="Run")
    old = await worker_on(fleet, "north", PERDURE_DRAIN_SECONDS="120")
    talking, running = fleet.conversation("talking"), fleet.conversation("running")
    await talking.send("Talk")
    await running.send("Run")
    await stream.reached()
    await pid_in(fleet.folder / "north" / "pid")

    old.terminate()
    await worker_on(fleet, "north")
    assert old.returncode is None
    stream.open()
    assert await old.wait() == 0  # With the command still running.

    (fleet.folder / "north" / "go").touch()
    assert (await emitted(talking, "turn_end")).text == "One piece"
    assert (await emitted(running, "turn_end")).text == "Ran"
    assert len(model.requests) == 3
    assert len((fleet.folder / "north" / "pid").read_text().split()) == 1


def limited(model, per_minute):
    limit = {"chat": model.providers["chat"] | {"requests_per_minute": per_minute}}
    return {"providers": limit, "model": "chat:scripted"}


async def test_a_rate_limit_holds_across_workers(fleet, model):
    await fleet.restart(worker=False, **limited(model, 60))
    await asyncio.gather(worker_on(fleet, "north"), worker_on(fleet, "south"))
    model.always("OK")
    await asyncio.gather(*(fleet.conversation(f"c{n}").ask("Go") for n in range(12)))

    # A limit for each worker would take half as long.
    assert model.requests[-1].received_at - model.requests[0].received_at > 7


async def test_a_backlog_spares_other_providers_and_one_family_cannot_fill_it(
    perdure_project, model, monkeypatch
):
    perdure, helper = perdure_project, Agent("helper", description="d", model="chat:scripted")

    async def is_queued(id):
        handle = perdure.temporal.get_workflow_handle(f"{perdure.settings.name}/{id}")
        return (await handle.describe()).raw_description.pending_activities

    with monkeypatch.context() as patch:
        patch.setattr(worker, "side_workers", lambda *_: [])  # So that a backlog builds up.
        await perdure.start(max_subagents=100, agents=[helper], **limited(model, 240))
    child = call("background_task", description="d", prompt="Child", agent="helper")
    model.script([child] * 20, when="Lead")
    model.always("OK", when="Lead")
    model.always("OK")
    lead = perdure.conversation("lead", model="responses:scripted")
    assert str(await lead.ask("Lead")) == "OK"
    status = await reaches(lead, lambda s: all(task.phase == "started" for task in s.tasks))
    for task in status.tasks:
        await eventually(partial(is_queued, task.subagent_id))
    await perdure.conversation("small").send("Small")
    await eventually(partial(is_queued, "small"))

    await perdure.stop_worker()
    await perdure.start_worker()
    await idle(perdure.conversation("small"))
    order = [request.texts[0] for request in model.requests if request.api == "chat"]
    assert order.index("Small") < 10


async def test_a_run_is_not_stranded_when_its_rate_limit_is_lifted(perdure_project, model):
    await perdure_project.start(host_seconds=2, **limited(model, 600))
    model.always("OK")
    conversation = perdure_project.conversation()
    await conversation.ask("Go")
    await perdure_project.restart(providers={})
    assert str(await conversation.ask("Again")) == "OK"


async def test_two_projects_share_a_namespace_and_a_database(
    fleet, model, postgres, tmp_path, temporal_address
):
    timer = call("wake_me", after_seconds=3600)
    with ScriptedModel() as other_model:
        async with Perdure(tmp_path / "other", other_model, temporal_address) as other:
            await other.start(environ={"PERDURE_DATABASE_URL": postgres.url})
            await fleet.start_worker()
            model.script(timer, "Ours")
            other_model.script(timer, "Theirs", "Heard")
            ours, theirs = fleet.conversation("same"), other.conversation("same")
            replies = await asyncio.gather(ours.ask("Go", id="m"), theirs.ask("Go", id="m"))
            assert list(map(str, replies)) == ["Ours", "Theirs"]
            for project in (fleet, other):
                await project.client.add_schedule("same", "Tick", every_seconds=3600, id="same")
            await fleet.client.add_token("ci", "member")
            assert not await other.client.tokens()

            await ours.destroy()
            await theirs.cancel()
            await settled(theirs)
            assert len(await notifications(theirs)) == 1
            assert not await events_of(theirs, "error")
            await other.client.remove_schedule("same")
