"""`perdure trust`."""

from pathlib import Path

from perdure.settings import trust as consent
from perdure.settings.loading import load_settings
from perdure.surfaces.cli.commands.processes import Implied
from perdure.surfaces.cli.terminal import say


def trust(_: Implied = False) -> None:
    """Accept what this folder's perdure.toml asks for, and start nothing.

    An editor or an MCP host cannot ask you, so it sends you here.
    """
    settings = load_settings(Path.cwd())
    if not (asks := consent.untrusted(settings)):
        return say("Nothing here needs trust that it does not have.")
    consent.trust(settings)
    return say("\n".join(["Trusted:", *(f"  {ask}" for ask in asks)]))
