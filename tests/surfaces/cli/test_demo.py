import asyncio
import signal

import psutil
import pytest

from perdure.testing import eventually
from tests.support.terminal import PERDURE, outcome_of

pytestmark = pytest.mark.slow


@pytest.fixture
def scratch(tmp_path):
    """The demo's TMPDIR. Every process that it starts inherits the name."""
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


def leftovers(scratch):
    processes = [
        process.info["cmdline"]
        for process in psutil.process_iter(["environ", "cmdline"])
        if (process.info["environ"] or {}).get("TMPDIR") == str(scratch)
    ]
    return [*scratch.iterdir(), *processes]


async def test_the_demo_passes_its_checks_and_ignores_the_persons_own_set_up(fresh, scratch):
    (fresh.folder / "perdure.toml").write_text("not even TOML")
    code, out, err = await fresh("demo", TMPDIR=str(scratch), PERDURE_MODEL="nobody:nothing")
    assert (code, err) == (0, ""), out
    assert "Scripted" in out and "kill -9" in out and "CI pipeline joins the turn" in out
    assert out.partition("happen twice")[2].count("✓") == 8
    await eventually(lambda: not leftovers(scratch), timeout=5)


@pytest.mark.parametrize("moment", ["starting", "deploying"])
async def test_ctrl_c_leaves_no_process_or_file(fresh, scratch, moment):
    running = await fresh.start("demo", TMPDIR=str(scratch))
    if moment == "starting":
        await eventually(lambda: list(scratch.glob("*/state/projects/*/temporal")))
    else:
        await eventually(lambda: any("deploy" in f.read_text() for f in scratch.glob("*/*/ledger")))
    running.send_signal(signal.SIGINT)
    assert (await outcome_of(running)).code == 130
    await eventually(lambda: not leftovers(scratch), timeout=5)


async def test_a_closed_pipe_ends_the_demo_as_cleanly(fresh, scratch):
    shell = await asyncio.create_subprocess_exec(
        *["bash", "-o", "pipefail", "-c", '"$@" demo | head -n 5', "bash", *PERDURE],
        env=fresh.environ | {"TMPDIR": str(scratch)},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    code, _, err = await outcome_of(shell, None)
    assert (code, err) == (128 + signal.SIGPIPE, "")
    await eventually(lambda: not leftovers(scratch), timeout=5)
