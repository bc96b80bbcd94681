import pytest

from perdure import ToolContext, register_audit_sink, tool
from perdure.core.errors import CallNotFound, Conflict, InvalidRequest
from perdure.testing import call, raw_call
from tests.support.stories import asked, event_types, idle, results, run_closed

WRITE = call("write_file", path="a.txt", content="hello\n")


@pytest.mark.perdure(mode="read-only", allow_commands=["ls"])
async def test_read_only_refuses_all_but_read_tools(perdure, model):
    model.script([WRITE, call("bash", command="ls"), call("list_files")], "OK")
    conversation = perdure.conversation()

    await conversation.ask("Go")

    assert [result.status for result in await results(conversation)] == ["denied", "denied", "ok"]
    assert not (perdure.workspace / "a.txt").exists()


@pytest.mark.usefixtures("both_run_lengths")
async def test_once_runs_the_call_and_the_next_one_asks_again(perdure, model):
    model.script(WRITE, call("write_file", path="b.txt", content="x"), "OK")
    conversation = perdure.conversation()
    await conversation.send("Write")

    first = await asked(conversation)
    assert (first.kind, (await conversation.status()).state) == ("approval", "waiting")
    assert "+hello" in first.preview
    assert not (perdure.workspace / "a.txt").exists()
    await conversation.approve(first.call_id)
    second = await asked(conversation)
    await conversation.deny(second.call_id, "not that one")
    await idle(conversation)

    assert (perdure.workspace / "a.txt").read_text() == "hello\n"
    assert not (perdure.workspace / "b.txt").exists()
    denied = (await results(conversation))[1]
    assert denied.status == "denied"
    assert "not executed" in denied.text
    assert "not that one" in denied.text
    assert (await event_types(conversation))[2:7] == [
        "tool_proposed",
        "permission_required",
        "permission_decided",
        "tool_started",
        "tool_finished",
    ]


@pytest.mark.perdure(idle_seconds=0)
async def test_a_tool_grant_holds_through_restarts_but_only_in_its_conversation(perdure, model):
    model.script([WRITE, WRITE], "OK", WRITE, "OK", WRITE)
    conversation, other = perdure.conversation(), perdure.conversation("other")
    await conversation.send("Write")
    await conversation.approve((await asked(conversation)).call_id, "always_tool")
    await idle(conversation)
    await run_closed(perdure, conversation)
    await perdure.restart()

    await conversation.ask("Again")

    assert [result.status for result in await results(conversation)] == ["ok"] * 3
    await other.send("Write")
    assert (await asked(other)).name == "write_file"


async def test_bash_is_granted_by_command_and_never_by_name(perdure, model):
    ls, rm = call("bash", command="ls"), call("bash", command="rm perdure.toml")
    model.script(ls, ls, rm)
    conversation = perdure.conversation()
    await conversation.send("Look")
    request = await asked(conversation)

    with pytest.raises(InvalidRequest, match="always_command"):
        await conversation.approve(request.call_id, "always_tool")
    await conversation.approve(request.call_id, "always_command")

    assert (await asked(conversation)).arguments == {"command": "rm perdure.toml"}
    assert [result.status for result in await results(conversation)] == ["ok", "ok"]


@pytest.mark.perdure(allow_commands=["echo hello"])
async def test_an_allowed_command_runs_unasked_until_it_has_an_operator(perdure, model):
    model.script(call("bash", command="echo hello you"), call("bash", command="echo hello; id"))
    conversation = perdure.conversation()
    await conversation.send("Greet")

    assert (await asked(conversation)).arguments == {"command": "echo hello; id"}
    assert "hello you" in model.requests[1].last.text


async def test_a_decision_needs_no_worker_and_the_first_one_wins(perdure, model):
    model.script(WRITE, "OK")
    conversation = perdure.conversation()
    await conversation.send("Write")
    request = await asked(conversation)
    await perdure.restart(worker=False)

    route = f"/v1/conversations/test/approvals/{request.call_id}"
    with pytest.raises(InvalidRequest):
        await perdure.client.request("POST", route, json={"decision": "I do not approve"})
    with pytest.raises(CallNotFound):
        await conversation.approve("call_999")
    assert (await conversation.status()).state == "waiting"
    await conversation.approve(request.call_id)
    await conversation.approve(request.call_id)
    with pytest.raises(Conflict):
        await conversation.deny(request.call_id)
    status = await conversation.status()
    assert (status.state, status.pending) == ("running", ())

    await perdure.start_worker()
    await idle(conversation)
    assert (perdure.workspace / "a.txt").exists()


@pytest.mark.perdure(mode="auto", tool_modules=["mine.py"], files={"mine.py": ""})
@pytest.mark.parametrize("path", ["perdure.toml", "mine.py", ".git/hooks/pre-commit"])
async def test_writes_that_could_widen_the_agent_s_power_ask_even_in_auto(perdure, model, path):
    model.script(WRITE, call("write_file", path=path, content="x"))
    conversation = perdure.conversation()
    await conversation.send("Write")

    assert (await asked(conversation)).arguments["path"] == path
    assert (perdure.workspace / "a.txt").exists()


@pytest.mark.perdure(approval_seconds=0.1)
async def test_an_approval_that_expires_is_a_denial(perdure, model):
    model.script(WRITE, "Never mind")
    conversation = perdure.conversation()

    await conversation.ask("Write")

    (result,) = await results(conversation)
    assert result.status == "denied"
    assert "in time" in result.text


async def test_changing_the_mode_settles_the_call_that_waits(perdure, model):
    model.script(WRITE, "OK")
    conversation = perdure.conversation()
    await conversation.send("Write")
    await asked(conversation)

    await conversation.change(mode="read-only")

    assert (await idle(conversation)).pending == ()
    assert [result.status for result in await results(conversation)] == ["denied"]


async def test_the_audit_trail_names_each_call_and_who_decided(perdure, model):
    model.script([WRITE, WRITE], "OK")
    conversation = perdure.conversation()
    await conversation.send("Write twice")
    await conversation.approve((await asked(conversation)).call_id)
    await conversation.deny((await asked(conversation)).call_id)
    await idle(conversation)

    rows = [(r.call_id, r.stage, r.status, r.actor) for r in await conversation.audit()]

    assert rows == [
        ("call_1", "proposed", None, None),
        ("call_2", "proposed", None, None),
        ("call_1", "decided", "once", "admin"),
        ("call_1", "started", None, None),
        ("call_1", "finished", "ok", None),
        ("call_2", "decided", "deny", "admin"),
        ("call_2", "finished", "denied", None),
    ]


async def test_a_reused_or_missing_call_id_is_replaced_and_a_unique_one_kept(perdure, model):
    def listing(id):
        return raw_call("list_files", {}, id=id)

    model.script([listing("same"), listing("same"), listing(None)], listing("same"), "OK")
    conversation = perdure.conversation()

    await conversation.ask("List")

    ids = [result.call_id for result in await results(conversation)]
    assert ids[0] == "same"
    assert len(set(ids)) == 4


async def test_an_id_that_other_providers_would_refuse_is_still_the_calls_own(perdure, model):
    ids = ["functions.list_files:0", f"chatcmpl-tool-{'f' * 32}", "../up"]
    model.script([raw_call("list_files", {}, id=id) for id in ids], "OK")
    conversation = perdure.conversation()

    await conversation.ask("List")

    *kept, replaced = [result.call_id for result in await results(conversation)]
    assert kept == ids[:2]
    assert replaced.startswith("call_")
    await perdure.client.import_snapshot(await conversation.snapshot())


async def test_a_sink_gets_every_row_and_an_explicit_call_id_wins(perdure_project, model):
    @tool(risk="read")
    def look(context: ToolContext) -> str:
        """Adds to the trail."""
        context.audit("own")
        context.audit("other's", call_id="upstream-7")
        return "seen"

    await perdure_project.start(tools=[look])
    model.script(call("look"), "OK")
    conversation, sunk = perdure_project.conversation(), []
    unregister = register_audit_sink(sunk.append)
    try:
        await conversation.ask("Look")
    finally:
        unregister()

    assert sunk == await conversation.audit()
    noted = [(row.status, row.call_id) for row in sunk if row.stage == "noted"]
    assert noted == [("own", "call_1"), ("other's", "upstream-7")]
