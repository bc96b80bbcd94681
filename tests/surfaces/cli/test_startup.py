"""What the commands do before there is a server, and how they come by one."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from perdure.settings.project import Project
from perdure.surfaces.cli.app import COMMANDS, dispatch
from perdure.surfaces.server.registry import local_servers
from perdure.testing import Gate, call, eventually, reply
from tests.support.terminal import PERDURE, open_terminal, outcome_of

SDKS = {"openai", "anthropic", "temporalio"}
ALL = [command for group in COMMANDS.values() for command in group]


async def imports_of(shell, *arguments):
    code, _, err = await shell(*arguments, PYTHONPROFILEIMPORTTIME="1")
    assert code == 0, err
    return {row.rpartition("|")[2].strip().partition(".")[0] for row in err.splitlines()}


@pytest.mark.parametrize("command", ALL, ids=lambda command: command.name)
def test_every_command_has_help_and_a_place_in_the_manual(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        dispatch([command.name, "--help"])
    assert f"Usage: perdure {command.name}" in capsys.readouterr().out
    manual = (Path(__file__).parents[3] / "docs/cli.md").read_text()
    assert f"`{command.name}" in manual


async def test_help_and_ls_import_no_sdk_and_start_nothing(fresh):
    assert not await imports_of(fresh, "--help") & {*SDKS, "pydantic", "typer"}
    assert not await imports_of(fresh, "ls") & SDKS
    assert not Path(fresh.environ["PERDURE_HOME"]).exists()


async def test_ls_needs_only_the_standard_library_when_a_server_is_up(cli):
    imported = await imports_of(cli, "ls")
    assert "json" in imported
    assert not imported & {*SDKS, "typer", "rich", "pydantic", "asyncio", "httpx2", "ssl"}


async def test_with_no_model_run_says_what_to_set_before_starting_anything(fresh):
    code, out, err = await fresh("run", "hello")
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert "ANTHROPIC_API_KEY" in err and "PERDURE_MODEL" in err
    assert not Path(fresh.environ["PERDURE_HOME"]).exists()


async def test_a_mistyped_command_gets_the_nearest(fresh):
    code, _, err = await fresh("aprove\x1b[2J")
    assert code == 2
    assert 'no command "aprove"; did you mean "approve"?' in err


async def test_a_reader_that_has_gone_is_no_error(fresh):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*PERDURE, "--help"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, b"")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "stdin", "complaint"),
    [
        (["run"], b"", "there is no message"),
        (["run", " "], b"", "the message is empty"),
        (["run"], b"x" * (2**20 + 1), "larger than 1 MiB"),
        (["run", "hi", "--attach", "gone.png"], b"", "cannot attach gone.png"),
        (["run", "hi", "--pack", "gone"], b"", "cannot read gone"),
        (["run", "hi", "-c", "a b"], b"", "an id is 1 to 128"),
        (["status", "nobody"], b"", 'no conversation "nobody"'),
        (["chat"], b"", "needs a terminal"),
        (["watch", "x", "--tmux"], b"", "inside tmux"),
        (["schedule", "add", "x", "hi"], b"", "--cron"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
async def test_bad_usage_is_refused_before_a_server_starts(fresh, arguments, stdin, complaint):
    code, out, err = await fresh(*arguments, stdin=stdin, OPENAI_API_KEY="sk-unused")
    assert (code, out) == (2, "")
    assert complaint in err
    assert not Path(fresh.environ["PERDURE_HOME"]).exists()


@pytest.mark.slow
async def test_doctor_names_each_fault_and_runs_no_untrusted_code(fresh, model):
    (fresh.folder / "perdure.toml").write_text('tool_modules = ["tools.py"]')
    (fresh.folder / "tools.py").write_text("open('ran', 'w')\nimport missing_package")
    code, out, _ = await fresh("doctor", PERDURE_TEMPORAL_BIN="/no/such/temporal")
    assert code == 1
    assert all(words in out for words in ("not trusted", "no model", "/no/such/temporal"))
    assert not (fresh.folder / "ran").exists()

    model.api_key = "the-right-key-0123"
    environ = model.environ | {"OPENAI_API_KEY": "the-wrong-key-0123"}
    code, out, _ = await fresh("doctor", "--trust", "--call-model", "--json", **environ)
    problems = {
        f["topic"]: f["text"] for f in json.loads(out)["findings"] if f["level"] == "problem"
    }
    assert "missing_package" in problems["tools"]
    assert "check OPENAI_API_KEY" in problems["model"]
    assert "the-wrong-key" not in out


@pytest.mark.slow
async def test_run_starts_the_server_and_starts_it_again_when_it_is_killed(fresh, model):
    fresh.environ |= model.environ
    script = (
        "echo once >> ledger; until [ -e go ] || [ ! -e ledger ]; do sleep 0.05; done; echo done"
    )
    model.script(call("bash", command=script), lambda request: f"It said {request.last.text}")
    running = await fresh.start("run", "Deploy", "--mode", "auto", "-c", "deploy")
    await eventually((fresh.folder / "ledger").exists)
    (server,) = local_servers(Project(fresh.folder, fresh.environ))
    os.kill(server.pid, signal.SIGKILL)
    (fresh.folder / "go").touch()

    code, out, _ = await outcome_of(running)
    assert (code, out) == (0, "It said done\n")
    assert (fresh.folder / "ledger").read_text() == "once\n"

    # Work that a stop left unfinished resumes with any command.
    gate = Gate()
    model.script(reply("lost", hold=gate), "Resumed")
    await fresh("run", "Again", "-c", "deploy", "--detach")
    await gate.reached()
    (server,) = local_servers(Project(fresh.folder, fresh.environ))
    os.kill(server.pid, signal.SIGKILL)
    assert "deploy" in (await fresh("ls")).out
    await model.received(4)
    assert (await fresh("run", "-c", "deploy")).out == "Resumed\n"
    assert (await fresh("ui", "deploy")).out.endswith("%2Fdeploy\n")
    assert (await fresh("stop")).err == "Stopped.\n"


@pytest.mark.slow
async def test_a_cloned_folder_needs_trust(fresh, model, sockets):
    fresh.environ |= model.environ
    (fresh.folder / "perdure.toml").write_text('mode = "auto"')
    code, _, err = await fresh("run", "hi")
    assert code == 2 and "--trust" in err

    model.script("Trusted")
    with open_terminal(fresh.folder, fresh.environ, sockets) as terminal:
        terminal.run("run", "hi")
        assert 'mode = "auto"' in await terminal.shows("Trust it?")
        terminal.press("C-c")
        await terminal.shows("exit=130")
        terminal.run("run", "hi")
        await terminal.drops("exit=130")
        await terminal.shows("Trust it?")
        terminal.enter("y")
        assert "Trusted" in await terminal.shows("exit=0")


@pytest.mark.slow
async def test_doctor_finds_a_slip_in_a_model_that_is_not_yet_needed(fresh, model):
    (fresh.folder / "perdure.toml").write_text(
        'fallback_models = ["antropic:a"]\n[agents.x]\nmodel = "opnai:b"\n[models."grok:c"]\n'
    )

    out = (await fresh("doctor", "--trust", **model.environ)).out

    assert all(f"{name} cannot be used" in out for name in ("antropic:a", "opnai:b", "grok:c"))
