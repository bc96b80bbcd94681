"""The commands that run and stop perdure's own processes."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from perdure.surfaces.cli.terminal import say

if TYPE_CHECKING:
    from perdure.settings.schema import Settings
    from perdure.surfaces.server.running import Running

# Taken so that a script may pass --trust to every command.
Implied = Annotated[bool, Option("--trust", hidden=True)]


async def serve(
    host: Annotated[str, Option("--host", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int | None,
        Option("--port", min=0, max=65535, help="Default: the last one, or 7878, or a free one."),
    ] = None,
    no_worker: Annotated[
        bool, Option("--no-worker", help="Serve only; `perdure worker` does the work.")
    ] = False,
    _: Implied = False,
) -> None:
    """Run the API, the console and a worker until stopped. This trusts perdure.toml."""
    settings = _trusted_settings()
    from perdure.surfaces.server import serve as server

    def announce(running: "Running") -> None:
        if settings.log_format == "text":  # The log says so too, and JSON must stay JSON.
            say(f"perdure is serving {settings.name} at {running.url}")

    await server.serve(
        settings, host=host, port=port, worker=not no_worker, on_ready=announce, on_progress=say
    )


async def worker(_: Implied = False) -> None:
    """Run a worker until stopped. SIGTERM drains it. This trusts perdure.toml."""
    settings = _trusted_settings()
    from perdure.surfaces.server.serve import work

    await work(settings, on_progress=say)


def stop(_: Implied = False) -> None:
    """Stop the project's server and its embedded Temporal.

    Nothing is lost: unfinished work resumes with the next command that needs the server.
    """
    from perdure.surfaces.server.launch import stop_server

    say("Stopped." if stop_server(Path.cwd(), os.environ) else "Nothing was running.")


def _trusted_settings() -> "Settings":
    """Loaded before the server's slow imports, so that a mistake is reported at once."""
    from perdure.settings.loading import load_settings
    from perdure.settings.trust import trust

    settings = load_settings(Path.cwd())
    trust(settings)
    return settings
