"""`run` and `watch` as a script uses them, with no terminal."""

import json
import signal

import pytest

from perdure.testing import Gate, call, drop, eventually, fail, reply
from tests.support.stories import idle
from tests.support.terminal import outcome_of


@pytest.mark.perdure(files={"a.txt": "alpha"})
async def test_only_the_answer_goes_to_stdout_and_only_once(cli, model):
    model.script(
        reply("Let me look.", call("read_file", path="a.txt"), usage=(1000, 10)),
        reply("Hel", drop()),
        reply("Hello \x1b[31m[bold]you[/bold]", usage=(1200, 20, 1000)),
    )
    code, out, err = await cli("run", "-c", "greet", stdin="\ufeffRead it\r\n".encode())
    assert (code, out) == (0, "Hello [bold]you[/bold]\n")
    assert model.requests[0].last.text == "Read it"
    assert "Let me look.\n✓ read_file a.txt" in err
    assert err.endswith("· greet · 2.2k in (1.0k cached), 30 out · cost unknown\n")


async def test_with_no_terminal_an_approval_exits_3_and_the_printed_commands_resume(
    cli, model, perdure
):
    model.script(call("bash", command="touch made"), "Made it.")
    code, out, err = await cli("run", "Make it", "-c", "job")
    assert (code, out) == (3, "")
    assert "$ touch made" in err
    assert "perdure approve job call_1" in err and "perdure run -c job" in err
    assert not (perdure.workspace / "made").exists()

    assert (await cli("approve", "job", "call_1")).code == 0
    assert (await cli("run", "-c", "job"))[:2] == (0, "Made it.\n")
    assert (perdure.workspace / "made").exists()


@pytest.mark.perdure(mode="auto")
async def test_run_waits_for_subagents_and_the_turns_that_they_wake(cli, model, perdure):
    gate = Gate()
    delegate = call("background_task", description="Survey", prompt="Look around", agent="explore")
    model.script(delegate, "Started.", "The survey is in.", when="Begin")
    model.script(reply("Nothing here.", hold=gate), when="Look around")
    running = await cli.start("run", "Begin")
    assert await running.stdout.readline() == b"Started.\n"
    gate.open()
    code, out, err = await outcome_of(running)
    assert (code, out) == (0, "The survey is in.\n")
    assert "✓ subagent Survey" in err


async def test_ctrl_c_interrupts_the_turn(cli, model, perdure):
    gate = Gate()
    model.script(reply("one two", gate))
    running = await cli.start("run", "Count", "-c", "count")
    await gate.reached()
    running.send_signal(signal.SIGINT)
    code, out, err = await outcome_of(running)
    assert (code, out) == (130, "")
    assert "interrupted" in err
    assert (await perdure.conversation("count").status()).last_turn.status == "interrupted"


@pytest.mark.slow
async def test_a_failed_turn_exits_1_and_retry_resumes_it(cli, model):
    model.script(fail(401, "Bad key"), "Better now.")
    code, out, err = await cli("run", "Hi", "-c", "c")
    assert (code, out) == (1, "")
    assert "check OPENAI_API_KEY" in err
    assert "Bad key" in (await cli("status", "c")).out
    assert (await cli("retry", "c")).code == 0
    assert (await cli("run", "-c", "c"))[:2] == (0, "Better now.\n")


@pytest.mark.slow
@pytest.mark.perdure(max_iterations=1)
async def test_a_limit_exits_1(cli, model):
    model.script(call("list_files"))
    code, _, err = await cli("run", "Loop")
    assert code == 1
    assert "max_iterations" in err


@pytest.mark.slow
async def test_json_is_one_event_a_line(cli, model):
    model.script("Hé\x9b")
    code, out, _ = await cli("run", "Hi", "--json")
    events = [json.loads(row) for row in out.splitlines()]
    logged = [event["type"] for event in events if "cursor" in event]
    assert (code, logged) == (0, ["turn_start", "assistant_message", "turn_end"])
    assert out.isascii() and events[-1]["text"] == "Hé\x9b"


@pytest.mark.slow
@pytest.mark.perdure(files={"a.txt": "alpha", "b.md": "beta"})
async def test_attachments_and_a_new_model_reach_an_old_conversation(cli, model):
    model.script("First.", "Second.")
    await cli("run", "Hi", "-c", "c")
    attach = "--attach", "a.txt", "--attach", "b.md"
    code, out, _ = await cli("run", "Read", "-c", "c", "--model", "messages:other", *attach)
    assert (code, out) == (0, "Second.\n")
    request = model.requests[-1]
    assert (request.api, request.model) == ("messages", "other")
    assert "alpha" in request.last.text and "beta" in request.last.text
    assert (await cli("run", "Hi", "-c", "c", "--agent", "explore")).code == 1


@pytest.mark.slow
async def test_watch_follows_a_detached_run_to_its_end(cli, model):
    gate = Gate()
    model.script(reply("Done.", hold=gate))
    id = (await cli("run", "Hi", "--detach")).out.strip()
    watching = await cli.start("watch", id)
    assert id.encode() in await watching.stderr.readline()
    gate.open()
    assert (await outcome_of(watching))[:2] == (0, "Done.\n")


@pytest.mark.slow
async def test_leaving_watch_interrupts_nothing(cli, model, perdure):
    gate = Gate()
    model.script(reply("Done.", hold=gate))
    conversation = perdure.conversation()
    await conversation.send("Hi")
    watching = await cli.start("watch", conversation.id)
    await watching.stderr.readline()
    watching.send_signal(signal.SIGINT)
    assert (await outcome_of(watching)).code == 130
    gate.open()
    assert (await idle(conversation)).last_turn.status == "completed"


@pytest.mark.slow
async def test_run_starts_from_a_pack_in_safe_mode(cli, model, perdure):
    pack = perdure.folder / "pack"
    (pack / "skills").mkdir(parents=True)
    (pack / "skills/tone.md").write_text("Be brief.")
    (pack / "definition.json").write_text('{"id": "terse"}')
    manifest = '[mobpack]\nname = "Terse"\nversion = "1"\n'
    (pack / "manifest.toml").write_text(manifest + '[requires]\ncapabilities = ["shell"]\n')
    model.always("Ok.")
    code, _, err = await cli("run", "Hi", "--pack", "pack")
    assert code == 2 and "--trust-pack" in err
    assert (await cli("run", "Hi", "--pack", "pack", "--trust-pack"))[:2] == (0, "Ok.\n")
    assert "Be brief." in model.requests[0].system and "bash" in model.requests[0].tools


@pytest.mark.slow
async def test_a_second_ctrl_c_leaves_a_turn_that_cannot_stop_yet(cli, perdure):
    await perdure.stop_worker()
    await perdure.conversation("c").create()
    running = await cli.start("run", "Hi", "-c", "c")

    async def has(attribute):
        return getattr(await perdure.service.runtime.store.conversation("c"), attribute)

    await eventually(lambda: has("busy"))
    running.send_signal(signal.SIGINT)
    await eventually(lambda: has("interrupting"))
    running.send_signal(signal.SIGINT)
    code, _, err = await outcome_of(running)
    assert (code, err) == (130, "! the turn may not have stopped; see perdure status c\n")
