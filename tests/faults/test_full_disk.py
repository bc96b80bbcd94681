"""A real full disk: PERDURE_HOME on a small tmpfs."""

import errno
import subprocess

import pytest

from perdure import tool
from perdure.core.errors import DiskFull
from perdure.testing import Gate, call, reply
from tests.support.stories import emitted, idle, reaches, results

pytestmark = pytest.mark.slow
# More than the database's files can take without growing.
LONG = "word " * 5000


class Disk:
    def __init__(self, folder):
        self.folder, self._filler = folder, folder / "filler"

    def fill(self):
        with self._filler.open("ab", buffering=0) as filler, pytest.raises(OSError) as failure:
            while True:
                filler.write(bytes(1 << 16))
        assert failure.value.errno == errno.ENOSPC

    def make_room(self):
        self._filler.unlink()


@pytest.fixture
def disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    try:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", folder], check=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("a tmpfs cannot be mounted here")
    yield Disk(folder)
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture
def project(disk, perdure_project):
    environ = {"PERDURE_HOME": str(disk.folder), "PERDURE_DATABASE_URL": None}
    perdure_project.configure(mode="auto", environ=environ)
    return perdure_project


async def test_a_full_disk_fails_the_turn_visibly_and_a_retry_works_once_there_is_room(
    project, model, disk
):
    await project.start()
    gate = Gate()
    model.script(reply(LONG, hold=gate), "Done.")
    conversation = project.conversation()
    await conversation.send("Write.")
    await model.received()
    disk.fill()
    gate.open()

    error = await emitted(conversation, "error")
    assert (error.code, error.retriable) == ("disk_full", True)
    assert (await idle(conversation)).last_turn.error.code == "disk_full"
    with pytest.raises(DiskFull, match="is full; free at least 8 MiB"):
        await conversation.send("Hello?")

    disk.make_room()
    await conversation.retry()
    assert (await emitted(conversation, "turn_end")).text == "Done."
    assert model.requests[-1].texts == ["Write."]


async def test_the_result_of_an_effect_is_kept_when_the_disk_fills_as_it_runs(project, model, disk):
    @tool
    def export() -> str:
        """Fills the disk."""
        disk.fill()
        return LONG

    await project.start(tools=[export])
    model.script(call("export"), "Done.", call("export"))
    conversation = project.conversation()

    for turn in (1, 3):  # The second time shows that the reserve was set aside again.
        await conversation.send("Export.")
        status = await reaches(conversation, lambda s, n=turn: (s.turn, s.state) == (n, "idle"))
        assert status.last_turn.error.code == "disk_full"
        assert [(r.status, r.text) for r in await results(conversation)][-1] == ("ok", LONG)
        disk.make_room()
        if turn == 1:
            await conversation.retry()
            await emitted(conversation, "turn_end")


async def test_status_names_the_disk_while_not_even_the_failure_can_be_written(
    project, model, disk
):
    await project.start(worker=False)
    model.script("Done.")
    conversation = project.conversation()
    await conversation.send(LONG)
    disk.fill()
    with pytest.raises(DiskFull):
        await conversation.send(LONG * 2)
    disk.fill()  # Another program takes the reserve too.
    await project.start_worker()

    status = await conversation.status()
    assert status.state == "running"
    assert f"the disk that holds {disk.folder}" in status.blocked

    disk.make_room()
    if (await idle(conversation)).last_turn.error:
        await conversation.retry()
    assert (await emitted(conversation, "turn_end")).text == "Done."
    assert model.requests[-1].texts == [LONG]
