import os
import re
import signal
from datetime import timedelta
from pathlib import Path

import httpx2
import pytest

from perdure import Deferred, ToolContext, tool
from perdure.core.errors import Conflict, TaskNotFound
from perdure.testing import call, eventually
from tests.support.stories import (
    asked,
    emitted,
    events_of,
    idle,
    is_running,
    notifications,
    pid_in,
    results,
    settled,
    until_file,
    workflow_of,
)

pytestmark = [pytest.mark.usefixtures("both_run_lengths"), pytest.mark.perdure(mode="auto")]


def job(command):
    return call("bash", command=command, background=True, description="Build")


def about_the_task(name, **arguments):
    def step(request):
        task_id = re.search(r"task_id: (\S+)", "\n".join(request.texts))[1]
        return call(name, task_id=task_id, **arguments)

    return step


def ci_tool(urls, deadline=timedelta(days=1)):
    @tool
    def start_ci(context: ToolContext) -> Deferred:
        """Starts a CI run."""
        urls.append(context.callback_url)
        return Deferred("CI run", deadline=deadline)

    return start_ci


async def post(url, body):
    async with httpx2.AsyncClient(trust_env=False) as outsider:
        return (await outsider.post(url, json=body)).status_code


@pytest.mark.parametrize(("code", "status"), [(0, "success"), (3, "error")])
async def test_a_job_that_ends_while_every_worker_is_down_is_reported(perdure, model, code, status):
    model.script(job(f"echo $$ > pid; {until_file('go')}; echo built; exit {code}"), "OK", "Heard")
    conversation = perdure.conversation()
    await conversation.ask("Build")
    shell = await pid_in(perdure.workspace / "pid")
    await perdure.stop_worker()
    (perdure.workspace / "go").touch()
    await eventually(lambda: not is_running(shell))

    await perdure.start_worker()
    await settled(conversation)

    (notification,) = await notifications(conversation)
    (task,) = await conversation.tasks()
    assert f"kind: shell\nstatus: {status}" in notification.text
    assert f"exit status {code}\n  built" in notification.text
    assert f"output_path: {task.output_path}" in notification.text


@pytest.mark.parametrize("how", ["cancel", "terminate its watcher", "cancel its watcher"])
async def test_a_job_that_a_person_stops_really_stops(perdure_project, model, how):
    perdure = perdure_project
    await perdure.start(mode="auto", reconcile_seconds=0.3)
    model.script(job("sleep 600 & echo $! > pid; wait"), "OK", "Heard")
    conversation = perdure.conversation()
    await conversation.ask("Build")
    sleeper = await pid_in(perdure.workspace / "pid")
    status = await conversation.status()
    task_id = status.tasks[0].task_id
    watcher = perdure.temporal.get_workflow_handle(f"{status.workflow_id}/{task_id}")

    match how:
        case "cancel":
            assert await conversation.cancel(task_id) == 1
        case "terminate its watcher":
            await watcher.terminate()
        case "cancel its watcher":
            await watcher.cancel()
    await settled(conversation)

    assert not is_running(sleeper)
    (notification,) = await notifications(conversation)
    assert "status: aborted" in notification.text
    assert "detail: terminated_by_user\n" in notification.text
    assert await conversation.cancel(task_id) == 0


async def test_a_job_whose_host_rebooted_is_reported_as_lost(perdure, model):
    model.script(job("echo $PPID > supervisor; echo $$ > pid; exec sleep 600"), "OK", "Heard")
    conversation = perdure.conversation()
    await conversation.ask("Build")
    await pid_in(perdure.workspace / "pid")
    await perdure.stop_worker()
    for name in ("supervisor", "pid"):
        os.kill(await pid_in(perdure.workspace / name), signal.SIGKILL)

    await perdure.start_worker()
    await settled(conversation)

    assert "reason: lost" in (await notifications(conversation))[0].text


async def test_output_is_readable_while_a_job_runs_and_a_collected_result_is_not_announced(
    perdure, model
):
    async def once_it_has_printed(request):
        await pid_in(perdure.workspace / "pid")
        path = Path(re.search(r"output_path: (\S+)", request.last.text)[1])
        await eventually(lambda: "half" in path.read_text())
        return about_the_task("background_output")(request)

    model.script(
        job(f"echo half; echo $$ > pid; {until_file('end')}; echo whole"),
        once_it_has_printed,
        about_the_task("background_output", block=True, timeout=50),
        about_the_task("background_output", block=True),
        "Done",
    )
    conversation = perdure.conversation()
    await conversation.send("Build")

    async def is_blocking():
        return len(await events_of(conversation, "tool_started")) == 4

    await eventually(is_blocking)
    (perdure.workspace / "end").touch()
    await settled(conversation)

    _, so_far, timed_out, whole = await results(conversation)
    assert (so_far.status, timed_out.status) == ("ok", "ok")
    assert re.match(r"task_id: \S+\ndescription: Build\nstatus: running\nduration: ", so_far.text)
    assert "still running. Output so far:\nhalf" in so_far.text
    assert "still running" in timed_out.text
    assert "status: success" in whole.text
    assert "whole" in whole.text
    assert await notifications(conversation) == []


async def test_an_unknown_task_is_an_error_for_whoever_named_it(perdure, model):
    model.script(
        [
            call("background_output", task_id="task_nope"),
            call("background_cancel", task_id="task_nope"),
            call("background_cancel"),
        ],
        "Oops",
    )
    conversation = perdure.conversation()

    await conversation.ask("Check")

    reading, cancelling, vague = await results(conversation)
    assert {reading.status, cancelling.status, vague.status} == {"error"}
    assert 'no task "task_nope"' in reading.text
    assert "either task_id" in vague.text
    with pytest.raises(TaskNotFound):
        await conversation.cancel("task_nope")


async def test_a_callback_url_completes_its_own_task_and_nothing_else(perdure_project, model):
    urls = []
    await perdure_project.start(tools=[ci_tool(urls)], mode="auto")
    model.script([call("start_ci"), call("start_ci")], "Waiting", "Passed")
    conversation = perdure_project.conversation()
    await conversation.ask("Release")
    first, second = await conversation.tasks()
    await perdure_project.restart()

    assert await post(urls[0].replace(first.task_id, second.task_id), {"status": "success"}) == 403
    assert await post(urls[0], {"status": "success", "detail": "green"}) == 202
    assert await post(urls[0], {"status": "error"}) == 202
    await idle(conversation)

    assert [task.status for task in await conversation.tasks()] == ["success", "running"]
    (notification,) = await notifications(conversation)
    assert "title: CI run\ndetail: green" in notification.text


async def test_a_callback_that_beats_its_tool_s_return_still_ends_the_task(perdure_project, model):
    @tool
    async def start_ci(context: ToolContext) -> Deferred:
        """Starts a very quick CI run."""
        await post(context.callback_url, {"status": "success", "detail": "green"})
        return Deferred("CI run")

    await perdure_project.start(tools=[start_ci], mode="auto")
    model.script(call("start_ci"), "Passed")
    conversation = perdure_project.conversation()

    await conversation.ask("Release")

    assert [task.status for task in await conversation.tasks()] == ["success"]
    assert len(await notifications(conversation)) == 1


async def test_a_live_task_keeps_the_run_open_for_a_plain_signal(perdure_project, model):
    await perdure_project.start(tools=[ci_tool([])], mode="auto", idle_seconds=0)
    model.script(call("start_ci"), "Waiting", "Failed")
    conversation = perdure_project.conversation()
    await conversation.ask("Release")
    (task,) = await conversation.tasks()
    handle = await workflow_of(perdure_project, conversation)

    await handle.signal(
        "completion", {"task_id": task.task_id, "kind": "external", "status": "error"}
    )
    await settled(conversation)
    await conversation.complete(task.task_id, tool_call_id="another id, the same task")

    assert [task.status for task in await conversation.tasks()] == ["error"]
    assert ((await conversation.status()).state, len(model.requests)) == ("idle", 3)


async def test_a_deadline_ends_a_task_that_nothing_completed(perdure_project, model):
    await perdure_project.start(tools=[ci_tool([], timedelta(seconds=0.2))], mode="auto")
    model.script(call("start_ci"))
    model.always("Noted")
    conversation = perdure_project.conversation()
    await conversation.ask("Release")

    await settled(conversation)

    assert "status: error" in (await notifications(conversation))[0].text
    assert (await conversation.tasks())[0].reason == "deadline"


async def test_a_timer_wakes_the_conversation_with_its_note_after_a_restart(perdure, model):
    model.script(call("wake_me", after_seconds=0.5, note="check the oven"))
    model.always("Noted")
    conversation = perdure.conversation()
    await conversation.ask("Remind me")
    await perdure.restart()

    await settled(conversation)

    (notification,) = await notifications(conversation)
    assert "kind: timer\nstatus: success" in notification.text
    assert "check the oven" in notification.text
    (task,) = await conversation.tasks()
    assert task.ended_at >= task.deadline - timedelta(seconds=0.1)


async def test_a_time_in_the_past_is_refused_with_the_time_now(perdure, model):
    model.script([call("wake_me", at="2001-01-01T00:00:00Z"), call("wake_me")], "Oops")
    conversation = perdure.conversation()

    await conversation.ask("Remind me")

    past, neither = await results(conversation)
    assert "in the past; it is now 20" in past.text
    assert "either after_seconds or at" in neither.text
    assert await conversation.tasks() == []


async def test_a_question_waits_through_a_restart_and_takes_the_first_answer(perdure, model):
    model.script(call("ask_user", question="Which?", options=["red", "blue"]), "Blue it is")
    conversation = perdure.conversation()
    await conversation.send("Paint")
    question = await asked(conversation)
    assert (question.kind, question.options) == ("question", ("red", "blue"))
    assert (await emitted(conversation, "question")).question == "Which?"
    await perdure.restart()

    with pytest.raises(Conflict):
        await conversation.approve(question.call_id)
    await conversation.answer(question.call_id, "blue")
    with pytest.raises(Conflict):
        await conversation.answer(question.call_id, "red")
    await idle(conversation)

    assert model.requests[1].last.text == "blue"


async def test_a_question_can_expire(perdure_project, model):
    await perdure_project.start(question_seconds=0.1)
    model.script(call("ask_user", question="Which?"), "I will choose")
    conversation = perdure_project.conversation()

    await conversation.ask("Paint")

    assert "expired" in model.requests[1].last.text
    assert (await conversation.status()).pending == ()


@pytest.mark.perdure(mode="auto")
async def test_cancelling_one_task_by_its_id_leaves_the_other(perdure, model):
    jobs = [call("bash", command=f"echo $$ > {name}; sleep 600", background=True) for name in "ab"]
    model.script(jobs, "Started")
    conversation = perdure.conversation()
    await conversation.ask("Start")
    first, second = [await pid_in(perdure.workspace / name) for name in "ab"]
    (task,) = [each for each in await conversation.tasks() if each.call_id == "call_1"]
    model.script(call("background_cancel", task_id=task.task_id))
    model.always("Stopped")

    await conversation.ask("Stop the first")

    assert "1 task" in (await results(conversation))[-1].text
    await eventually(lambda: not is_running(first))
    assert is_running(second)


@pytest.mark.slow
async def test_completing_a_job_from_outside_kills_it_and_the_first_ending_wins(perdure, model):
    model.script(job(f"echo $$ > pid; {until_file('never')}"), "Started", "Heard")
    conversation = perdure.conversation()
    await conversation.ask("Build")
    shell = await pid_in(perdure.workspace / "pid")
    (task,) = await conversation.tasks()

    await conversation.complete(task.task_id, detail="Built elsewhere")
    await conversation.complete(task.task_id, status="error")
    (task,) = (await settled(conversation)).tasks

    assert (task.status, task.detail) == ("success", "Built elsewhere")
    assert len(await notifications(conversation)) == 1
    assert not is_running(shell)
