"""Running perdure as people do: from a script, or in a terminal that tmux provides."""

import asyncio
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from typing import NamedTuple

import psutil
import pytest

from perdure.testing import eventually

PERDURE = [sys.executable, "-P", "-m", "perdure"]


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


class Shell:
    def __init__(self, folder, environ):
        self.folder, self.environ = folder, environ

    async def start(self, *arguments, **environ):
        return await asyncio.create_subprocess_exec(
            *PERDURE,
            *arguments,
            cwd=self.folder,
            env=self.environ | environ,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    async def __call__(self, *arguments, stdin=b"", **environ):
        return await outcome_of(await self.start(*arguments, **environ), stdin)


async def outcome_of(process, stdin=b""):
    try:
        out, err = await asyncio.wait_for(process.communicate(stdin), 120)
    finally:
        if process.returncode is None:
            process.kill()
    assert b"Traceback" not in err, err.decode()
    return Outcome(process.returncode, out.decode(), err.decode())


def bare_environ(home):
    """No key, no server and no setting of the developer's own."""
    kept = ("PATH", "HOME", "XDG_CACHE_HOME", "PERDURE_TEMPORAL_BIN", "PERDURE_CONDA_CHANNEL")
    environ = {k: v for k, v in os.environ.items() if k in kept or k.startswith("PYTHON")}
    return environ | {"PERDURE_HOME": str(home), "LANG": "C.UTF-8"}


class Terminal:
    """A tmux server of its own, with a shell in one window."""

    def __init__(self, socket, environ):
        self._socket, self._environ = socket, environ

    def tmux(self, *arguments):
        command = ["tmux", "-u", "-f", os.devnull, "-S", self._socket, *arguments]
        done = subprocess.run(command, env=self._environ, capture_output=True, check=True)
        return done.stdout.decode()

    def run(self, *arguments, then=""):
        self.enter(f"clear; {shlex.join([*PERDURE, *arguments])} {then}; echo exit=$?")

    def type(self, text):
        self.tmux("send-keys", "-l", "--", text)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def enter(self, text):
        self.type(text)
        self.press("Enter")

    @property
    def text(self):
        """The screen and its scrollback."""
        return self.tmux("capture-pane", "-p", "-J", "-S", "-")

    async def shows(self, wanted):
        def look():
            text = self.text
            assert wanted in text, f"{wanted!r} is not in:\n{text}"
            return text

        return await eventually(look)

    async def drops(self, unwanted):
        def look():
            text = self.text
            assert unwanted not in text, f"{unwanted!r} is still in:\n{text}"
            return text

        return await eventually(look)


@contextmanager
def open_terminal(folder, environ, sockets):
    if not shutil.which("tmux"):
        pytest.skip("tmux is not installed")
    environ = {name: value for name, value in environ.items() if not name.startswith("TMUX")}
    terminal = Terminal(str(sockets / "s"), environ | {"LANG": "C.UTF-8", "PS1": "$ "})
    shell = ["bash", "--norc", "--noprofile", "+o", "history"]
    terminal.tmux("new-session", "-d", "-x", "120", "-y", "40", "-c", str(folder), *shell)
    server = psutil.Process(int(terminal.tmux("display-message", "-p", "#{pid}")))
    try:
        yield terminal
    finally:
        processes = server.children(recursive=True)
        terminal.tmux("kill-server")
        for process in psutil.wait_procs(processes, timeout=2)[1]:
            process.kill()
