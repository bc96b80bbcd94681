"""`perdure doctor`."""

from typing import Annotated

from typer import Exit, Option

from perdure.surfaces.cli import entry, options
from perdure.surfaces.cli.checkup import Finding, check_up
from perdure.surfaces.cli.terminal import emit_json
from perdure.surfaces.cli.view import lines
from perdure.surfaces.cli.view.blocks import new_console

_MARKS = {
    "ok": ("✓", "green"),
    "note": ("·", "dim"),
    "warning": ("!", "yellow"),
    "problem": ("✗", "red"),
}


async def doctor(
    call_model: Annotated[
        bool, Option("--call-model", help="Try the model and its key with one short request.")
    ] = False,
    as_json: options.Json = False,
    trust: options.Trust = False,
) -> None:
    """Check the settings, the model, Temporal and the server, and say what to fix.

    It starts no server and installs nothing. Exit status 1 means that it found a problem.
    """
    console = new_console()
    findings: list[Finding] = []
    async for finding in check_up(trusted=trust, call_model=call_model):
        findings.append(finding)
        if not as_json:
            text = finding.text.replace("\n", "\n" + " " * 12)
            row = lines.marked(*_MARKS[finding.level], (f"{finding.topic:<10}", "bold"), text)
            console.print(row, soft_wrap=True)
    if as_json:
        emit_json({"findings": [finding._asdict() for finding in findings]})
    if any(finding.level == "problem" for finding in findings):
        raise Exit(entry.FAILED)
