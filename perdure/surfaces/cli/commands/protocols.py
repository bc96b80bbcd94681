"""The commands that another program starts, and talks to on stdin and stdout."""

from pathlib import Path
from typing import Annotated

from typer import Option

from perdure.core.errors import InvalidRequest
from perdure.surfaces.cli import options
from perdure.surfaces.cli.terminal import has_keyboard, say


async def mcp(
    folder: Annotated[
        Path, Option("--folder", metavar="FOLDER", help="The project. Default: this folder.")
    ] = Path(),
    trust: options.Trust = False,
) -> None:
    """Serve MCP on stdin and stdout, so that a host can hand work to this project's agents."""
    if not (folder := folder.expanduser().resolve()).is_dir():
        raise InvalidRequest(f'"{folder}" is not a folder; give --folder the project\'s path')
    _warn_a_person("an MCP host")
    from perdure.surfaces.mcp.stdio import serve_stdio

    await serve_stdio(folder, trust=trust)


async def acp(
    agent: options.AgentName = None,
    model: options.ModelName = None,
    trust: Annotated[
        bool, Option("--trust", help="Trust the perdure.toml of every folder that is opened.")
    ] = False,
) -> None:
    """Serve the Agent Client Protocol on stdin and stdout, for an editor.

    The folder that the editor has open is the project.
    """
    _warn_a_person("an editor")
    from perdure.surfaces.acp.agent import serve_stdio

    await serve_stdio(agent=agent, model=model, trust=trust)


def _warn_a_person(starter: str) -> None:
    if has_keyboard():
        say(f"This command is for {starter} to start. To talk here, run `perdure chat`.")
