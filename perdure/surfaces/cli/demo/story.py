"""The demo's project, and what its scripted model says."""

import re
from collections.abc import Iterator

from perdure.testing import Gate, Request, ScriptedModel, call, pause, reply
from perdure.testing.script import Answer, Part

PROMPT = "Release version 1.4.0."
NOTES_PROMPT = "Write NOTES.md from CHANGES.txt."
CI_TASK = "ci-2041"
COMPLETIONS = 3
"""The subagent's, the shell job's and CI's."""

# Each script waits for the file `proceed`, so that the kill lands in its middle on any machine.
_WAIT = "while [ ! -e proceed ] && [ -e ledger ]; do sleep 0.1; done"
FILES = {
    "CHANGES.txt": "Search is twice as fast.\nExports keep their time zone.\n",
    "ledger": "",
    "test.sh": f"echo tests >> ledger\n{_WAIT}\necho '212 passed'\n",
    "deploy.sh": (f"echo deploy-started >> ledger\n{_WAIT}\necho deployed r-$$ | tee -a ledger\n"),
}
_NOTES = "# 1.4.0\n\n- Search is twice as fast.\n- Exports keep their time zone.\n"


class Story:
    def __init__(self, model: ScriptedModel) -> None:
        self.notes_written, self.tasks_ended = Gate(), Gate()
        model.script(
            reply(
                *_typed("I'll have the notes written and the tests run, then deploy."),
                call(
                    "background_task",
                    description="Release notes",
                    prompt=NOTES_PROMPT,
                    agent="general",
                ),
                call("bash", command="sh test.sh", background=True, description="Test suite"),
            ),
            reply(call("bash", command="sh deploy.sh"), hold=self.notes_written),
            when=PROMPT,
        )
        model.always(self._conclude, when=PROMPT)
        model.script(
            call("read_file", path="CHANGES.txt"),
            call("write_file", path="NOTES.md", content=_NOTES),
            "The notes are in NOTES.md.",
            when=NOTES_PROMPT,
        )

    def _conclude(self, request: Request) -> Answer:
        if len(completions_in(request)) < COMPLETIONS:
            return reply("I am still waiting for the tests.", hold=self.tasks_ended)
        # The receipt holds the script's process id, which only its true output can tell us.
        receipt = re.search(r"r-\d+", "".join(request.texts))
        outcome = f"is live, with receipt `{receipt[0]}`" if receipt else "may not be live"
        return reply(*_typed(f"**1.4.0** {outcome}. Tests and CI passed."))


def completions_in(request: Request) -> list[str]:
    """The task id of each completion in a prompt."""
    said = "\n".join(message.text for message in request.messages if message.role == "user")
    return re.findall(r"^task_id: (.+)$", said, re.MULTILINE)


def _typed(text: str) -> Iterator[Part]:
    for word in re.findall(r"\S+\s*", text):
        yield word
        yield pause(0.04)
