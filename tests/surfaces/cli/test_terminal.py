"""`run` and `watch` at a real terminal."""

import pytest

from perdure.testing import Gate, call, eventually, reply

pytestmark = pytest.mark.slow


@pytest.mark.perdure(files={"a.txt": "old\n"})
async def test_run_streams_shows_a_diff_and_takes_only_an_exact_yes(terminal, model, perdure):
    gate = Gate()
    edit = call("edit_file", path="a.txt", old="old", new="new")
    model.script(reply("I will **edit** it", gate, edit), edit, "Edited.")
    terminal.run("run", "Edit it")
    await terminal.shows("I will edit it")
    terminal.enter("y")  # Typed ahead, before there is anything to agree to.
    await eventually(lambda: "y" in terminal.text.split())
    gate.open()
    assert "┃ -old\n┃ +new" in await terminal.shows("y yes")
    terminal.enter("I do not approve")
    assert "I do not approve" in (await model.received(2)).last.text
    await terminal.shows("⊘ edit_file")
    await terminal.shows("y yes")
    assert (perdure.workspace / "a.txt").read_text() == "old\n"
    terminal.enter("y")
    assert "Edited." in await terminal.shows("exit=0")
    assert (perdure.workspace / "a.txt").read_text() == "new\n"


async def test_the_prompt_goes_away_when_someone_decides_elsewhere(terminal, model, perdure):
    model.script(
        call("bash", command="true"),
        call("ask_user", question="Tea?", options=["No", "Green"]),
        "Poured.",
    )
    terminal.run("run", "Go", "-c", "c")
    await terminal.shows("y yes")
    await perdure.conversation("c").approve("call_1")
    assert "y yes" not in await terminal.shows("Type a number")
    terminal.enter("2")
    assert "approved by admin" in await terminal.shows("exit=0")
    assert "Green" in model.requests[-1].last.text


async def test_ctrl_c_at_a_prompt_interrupts_even_with_the_output_redirected(
    terminal, model, perdure
):
    model.script(call("bash", command="touch x"))
    terminal.run("run", "Go", "-c", "c", then="> out 2> err")
    assert "$ touch x" in await terminal.shows("y yes")
    terminal.press("C-c")
    await terminal.shows("exit=130")
    assert (await perdure.conversation("c").status()).last_turn.status == "interrupted"


async def test_watch_opens_a_pane_for_a_subagent_and_closes_it(terminal, model, perdure):
    gate = Gate()
    delegate = call("background_task", description="Survey", prompt="Look around", agent="explore")
    model.script(delegate, "Started.", "All in.", when="Begin")
    model.script(reply("Looking closely", gate), when="Look around")
    await perdure.conversation("c").send("Begin")
    terminal.run("watch", "c", "--tmux")
    await terminal.shows("subagent Survey")

    def others():
        return terminal.tmux("list-panes", "-F", "#{pane_id}").split()[1:]

    (pane,) = await eventually(others)
    await eventually(lambda: "Looking closely" in terminal.tmux("capture-pane", "-p", "-t", pane))
    gate.open()
    await terminal.shows("All in.")
    await eventually(lambda: not others())


async def test_ctrl_c_leaves_a_subagents_request_waiting(terminal, model, perdure):
    delegate = call("background_task", description="Tidy", prompt="Clean up", agent="general")
    model.script(delegate, when="Begin")
    model.always("Started.", when="Begin")
    model.script(call("bash", command="rm x"), when="Clean up")
    terminal.run("run", "Begin", "-c", "c")
    assert 'The subagent "Tidy" wants to call bash' in await terminal.shows("y yes")
    terminal.press("C-c")
    assert "perdure run -c c" in await terminal.shows("exit=130")
    assert len((await perdure.conversation("c").status()).pending) == 1
