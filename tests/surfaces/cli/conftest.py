import tempfile
from pathlib import Path

import pytest

from perdure.surfaces.server.launch import stop_server
from tests.support.terminal import Shell, bare_environ, open_terminal


@pytest.fixture
def cli(perdure):
    """Runs a command against the test's running project."""
    return Shell(perdure.folder, perdure.environ)


@pytest.fixture
def fresh(tmp_path):
    """Runs a command in an empty folder, with nothing set up."""
    shell = Shell(tmp_path / "fresh", bare_environ(tmp_path / "fresh-home"))
    shell.folder.mkdir()
    yield shell
    stop_server(shell.folder, shell.environ)


@pytest.fixture
def sockets():
    # A socket's path must be short, which tmp_path is not.
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture
def terminal(perdure, sockets):
    with open_terminal(perdure.folder, perdure.environ, sockets) as opened:
        yield opened
