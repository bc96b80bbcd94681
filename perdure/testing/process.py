"""A perdure command as a real process, for tests that signal it."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from perdure.testing.waiting import eventually


class Process:
    def __init__(
        self, arguments: Sequence[str], folder: Path, environ: Mapping[str, str], log: Path
    ) -> None:
        self._name = " ".join(("perdure", *arguments))
        self._log = log
        with log.open("wb") as output:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "perdure", *arguments],
                cwd=folder,
                env=environ,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.pid = self._child.pid

    @property
    def output(self) -> str:
        """Its stdout and stderr so far."""
        return self._log.read_text(errors="replace")

    @property
    def returncode(self) -> int | None:
        return self._child.poll()

    def signal(self, number: int) -> None:
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self) -> None:
        """SIGKILL. It is dead when this returns; the shell jobs that it started are not."""
        self._child.kill()
        self._child.wait()

    def terminate(self) -> None:
        """SIGTERM, which begins a drain. `wait` for its end."""
        self.signal(signal.SIGTERM)

    async def wait(self) -> int:
        await eventually(lambda: self.returncode is not None)
        return self._child.wait()

    def check_alive(self) -> None:
        if self.returncode is not None:
            raise RuntimeError(f"`{self._name}` exited with {self.returncode}:\n{self.output}")
