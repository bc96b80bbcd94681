from pathlib import Path

import httpx2

from perdure.testing import Gate, call, reply
from tests.support.stories import asked, emitted, idle, settled

EXAMPLES = Path(__file__).parents[2] / "examples"


def files_of(example):
    folder = EXAMPLES / example
    paths = [path for path in folder.rglob("*") if path.suffix in (".toml", ".py", ".md")]
    return {str(path.relative_to(folder)): path.read_text() for path in paths}


async def test_the_research_lead_s_researchers_work_at_the_same_time(perdure_project, model):
    await perdure_project.start(files=files_of("research-lead"))
    gates = {f"notes/{name}.md": Gate() for name in ("deploys", "metrics", "tickets")}
    model.script(
        [call("background_task", description=n, prompt=n, agent="researcher") for n in gates],
        "Three researchers are reading.",
        when="Why",
    )
    for note, gate in gates.items():
        reading = reply(call("read_file", path=note), hold=gate)
        model.script(reading, lambda request: request.last.text, when=note)

    def answer_once_all_have_reported(request):
        heard = "".join(request.texts)
        clues = ("tax is now looked up", "940 ms", "large baskets")
        return "The tax change." if all(clue in heard for clue in clues) else ""

    model.always(answer_once_all_have_reported, when="Why")
    lead = perdure_project.conversation(agent="lead")

    await lead.ask("Why did checkout get slower in March?")
    for gate in gates.values():
        await gate.reached()
    for gate in gates.values():
        gate.open()
    await settled(lead)

    assert (await emitted(lead, "turn_end")).text == "The tax change."


async def test_the_release_agent_waits_for_ci_and_then_for_a_person(perdure_project, model):
    files = files_of("release-agent")
    await perdure_project.start(files=files)
    workspace = perdure_project.workspace
    model.script(
        call("start_ci", version="1.2.0"),
        "Waiting for CI.",
        call("publish", version="1.2.0"),
        "Released.",
    )
    release = perdure_project.conversation(agent="releaser")
    await release.send("Release 1.2.0")
    await release.approve((await asked(release)).call_id)
    await idle(release)
    await perdure_project.restart(files=files)

    async with httpx2.AsyncClient(trust_env=False) as ci:
        await ci.post((workspace / "ci-callback.txt").read_text(), json={"status": "success"})
    approval = await asked(release)
    assert (approval.name, (workspace / "published.txt").exists()) == ("publish", False)
    await release.approve(approval.call_id)
    await settled(release)

    assert (workspace / "published.txt").read_text() == "1.2.0\n"
