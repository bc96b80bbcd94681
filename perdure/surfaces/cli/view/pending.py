"""What a person is shown before deciding, and what their reply means."""

import json
import re
import shlex

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.segment import Segment
from rich.text import Text

from perdure.core.requests import Answer, Approval
from perdure.core.status import Decision, Pending
from perdure.core.text import printable
from perdure.surfaces.cli import figures

# Python calls these printable, yet they draw nothing: fillers, joiners and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
_DIFF_STYLES = (("+++", "bold"), ("---", "bold"), ("+", "green"), ("-", "red"), ("@@", "cyan"))
_LINES_AT_A_GLANCE = 15


def request_panel(pending: Pending, *, shown_on: str) -> RenderableType:
    """Nothing is cut short or dropped: what is approved is what was seen."""
    asker = "The agent"
    if pending.conversation_id != shown_on:
        asker = f"Subagent {pending.conversation_id}"
    if pending.kind == "question":
        rows = [Text(f"{asker} asks", "bold"), Text(printable(pending.question or ""))]
        rows += [
            Text.assemble((f"{number}. ", "cyan"), printable(option))
            for number, option in enumerate(pending.options, 1)
        ]
    else:
        title = Text.assemble(f"{asker} wants to call ", exposed(pending.name), style="bold")
        rows = [title, *_proposal(pending)]
        if pending.reason:
            rows.append(Text(printable(pending.reason), "dim"))
    if pending.expires_at:
        rows.append(Text(f"expires at {figures.local_time(pending.expires_at)}", "dim"))
    return _Barred(Group(*rows))


def exposed(line: str, style: str = "") -> Text:
    """Spell out each character that a terminal would obey or not draw."""
    text = Text(style=style)
    if line.isascii() and line.isprintable():
        return text.append(line)
    for character in line:
        if character == "\t" or (character.isprintable() and not _BLANK.match(character)):
            text.append(character)
        else:
            text.append(character.encode("unicode_escape").decode(), "reverse")
    return text


def choices(pending: Pending) -> str:
    if pending.kind == "question":
        return "Type a number, or your own answer" if pending.options else "Type your answer"
    scope = {"always_command": "this command", "always_tool": printable(pending.name)}
    always = f"a always for {scope[grant]} · " if (grant := standing_grant(pending)) else ""
    return f"y yes · {always}n no · or say what to do instead"


def standing_grant(pending: Pending) -> Decision | None:
    return next((choice for choice in pending.decisions if choice.startswith("always")), None)


def read_reply(pending: Pending, typed: str) -> Approval | Answer | None:
    """None means ask again. Only an exact word approves; other words are a denial's reason."""
    text = typed.strip()
    if not text:
        return None
    if pending.kind == "question":
        numbered = {str(number): option for number, option in enumerate(pending.options, 1)}
        return Answer(text=text if text in pending.options else numbered.get(text, text))
    match text.lower():
        case "y" | "yes":
            return Approval(decision="once")
        case "a" | "always":
            grant = standing_grant(pending)
            return Approval(decision=grant) if grant else None
        case "n" | "no":
            return Approval(decision="deny")
    return Approval(decision="deny", reason=text)


def commands_for(pending: Pending) -> list[str]:
    """What settles this request from any shell."""
    owner, call = pending.conversation_id, shlex.quote(pending.call_id)
    if pending.kind == "question":
        return [f'perdure answer {owner} "YOUR ANSWER" --call {call}']
    return [f"perdure approve {owner} {call}", f"perdure deny {owner} {call}"]


def _proposal(pending: Pending) -> list[Text]:
    command = pending.arguments.get("command")
    if pending.name == "bash" and isinstance(command, str):
        lines = command.split("\n")
        rows = [
            Text.assemble(("  " if number else "$ ", "dim"), exposed(line, "bold"))
            for number, line in enumerate(lines)
        ]
        if len(lines) > _LINES_AT_A_GLANCE:
            rows.append(Text(f"The command has {len(lines):,} lines: read from its $", "yellow"))
        if pending.arguments.get("background"):
            rows.append(Text("in the background", "dim"))
        return rows
    if pending.preview is None:
        arguments = json.dumps(pending.arguments, indent=2, ensure_ascii=False)
        return [exposed(line) for line in arguments.split("\n")]
    return [
        exposed(line, next((style for start, style in _DIFF_STYLES if line.startswith(start)), ""))
        for line in pending.preview.removesuffix("\n").split("\n")
    ]


class _Barred:
    """A bar down the left side, wrapped lines included, so that no text can pose as our own."""

    def __init__(self, body: RenderableType) -> None:
        self.body = body

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        inner = options.update(width=max(options.max_width - 2, 2), overflow="fold", no_wrap=False)
        for line in console.render_lines(self.body, inner, pad=False):
            yield Segment("┃ ", console.get_style("yellow"))
            yield from line
            yield Segment.line()
