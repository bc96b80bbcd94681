"""A whole perdure in a temporary folder, with workers that are processes of their own."""

import asyncio
import os
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from perdure.settings.loading import load_settings
from perdure.settings.schema import Settings
from perdure.surfaces.cli.demo.story import FILES, Story
from perdure.surfaces.client import Client
from perdure.testing import ScriptedModel
from perdure.tools.jobs import Job
from perdure.workers.install import temporal_binary

# None of the person's own keys, servers or settings may reach the demo.
_INHERITED = ("PATH", "HOME", "LANG", "LC_ALL", "TMPDIR", "LD_LIBRARY_PATH")


@dataclass
class Stage:
    settings: Settings
    model: ScriptedModel
    story: Story
    client: Client = field(init=False)
    workers: list[subprocess.Popen[bytes]] = field(default_factory=list)

    @property
    def ledger(self) -> list[str]:
        return (self.settings.folder / "ledger").read_text().splitlines()

    @property
    def worker_log(self) -> Path:
        return self.settings.folder.parent / "workers.log"

    def start_worker(self) -> subprocess.Popen[bytes]:
        with self.worker_log.open("ab") as log:
            self.workers.append(
                subprocess.Popen(
                    [sys.executable, "-m", "perdure", "worker"],
                    cwd=self.settings.folder,
                    env=self.settings.environ,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,  # Ctrl-C is for us, who then end things in order.
                )
            )
        return self.workers[-1]

    async def clear(self) -> None:
        """Shell jobs outlive their workers by design, so they are stopped too."""
        for worker in self.workers:
            worker.kill()
            worker.wait()
        await asyncio.gather(*(Job(job).stop() for job in self.settings.paths.output.glob("*/*/")))


@asynccontextmanager
async def set_stage(on_progress: Callable[[str], None]) -> AsyncIterator[Stage]:
    binary = await temporal_binary(os.environ, on_progress)
    async with AsyncExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="perdure-demo-")))
        model = ScriptedModel()
        stack.callback(model.close)
        stage = Stage(_project(root, binary, model), model, Story(model))
        stack.callback(_stop_temporal, stage.settings)
        stack.push_async_callback(stage.clear)
        stage.start_worker()  # First, so that its imports overlap with ours.
        from perdure.surfaces.server.running import running_server

        server = await stack.enter_async_context(running_server(stage.settings, worker=False))
        stack.push_async_callback(stage.clear)
        stage.client = await stack.enter_async_context(Client(server.url, server.token))
        yield stage


def _project(root: Path, binary: Path, model: ScriptedModel) -> Settings:
    folder = root / "release"
    folder.mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    environ = {k: v for k, v in os.environ.items() if k in _INHERITED or k.startswith("PYTHON")}
    environ |= model.environ | {
        "PERDURE_HOME": str(root / "state"),
        "PERDURE_MODE": "auto",
        "PERDURE_TEMPORAL_BIN": str(binary),
    }
    return load_settings(folder, environ)


def _stop_temporal(settings: Settings) -> None:
    """A worker may have started it before we got as far as joining."""
    from perdure.workers.embedded import stop_embedded

    stop_embedded(settings.paths)
