"""Starting the background server, and hearing from it until it is ready.

It reports on a pipe, one JSON object a line: any number of `progress`, then `ready` or `error`.
"""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

from perdure.core import limits
from perdure.core.errors import InvalidConfig, Unavailable, error_for
from perdure.core.text import one_line
from perdure.settings.project import Project
from perdure.surfaces.server.registry import Listing, log_file

LOG_BYTES = 8 * limits.MIB


def spawn_server(
    project: Project,
    environ: Mapping[str, str],
    lock: IO[bytes],
    on_progress: Callable[[str], None] | None,
) -> Listing:
    """The server shares the launch lock, so that it stays held even if this command is killed."""
    log = log_file(project)
    if log.exists() and log.stat().st_size > LOG_BYTES:
        log.replace(log.with_suffix(".log.1"))
    reading, writing = os.pipe()
    with os.fdopen(reading) as reports:
        with os.fdopen(writing, "w"), log.open("ab") as output:
            inherited = (writing, lock.fileno())
            # -P keeps the folder off the import path: nothing in it has been trusted as perdure.
            command = [sys.executable, "-P", "-m", "perdure.surfaces.server.background"]
            process = subprocess.Popen(
                [*command, *map(str, inherited)],
                cwd=project.folder,
                env={**environ, "PERDURE_HOME": str(project.home)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=inherited,
                start_new_session=True,
            )
        threading.Thread(target=process.wait, daemon=True).start()
        for line in reports:
            match json.loads(line):
                case {"ready": listing}:
                    return Listing(**listing)
                case {"error": {"code": code, "message": message}}:
                    raise error_for(code, message)
                case {"progress": text} if on_progress:
                    on_progress(text)
    raise Unavailable(f"the project's server died as it started: {_last_line(log)}; see {log}")


def distrust(project: Project, requests: Sequence[str]) -> InvalidConfig:
    return InvalidConfig(
        f"{project.settings_file} is not trusted yet. It asks for this:\n"
        + "".join(f"  {request}\n" for request in requests)
        + "To accept, pass --trust to the command, or trust=True to connect()"
    )


def _last_line(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 4096))
        lines = file.read().decode(errors="replace").strip().splitlines()
    return one_line(lines[-1], 300) if lines else "it wrote nothing"
