import os
import pwd
import shutil
import socket

import psutil
import pytest

from perdure.core.errors import InvalidConfig
from perdure.testing import eventually
from perdure.tools.jobs import Job, JobExit
from perdure.tools.protocol import Result, ToolError
from perdure.tools.sandbox import require_sandbox
from tests.support.toolbench import Bench, is_alive


def needs_bubblewrap(test):
    missing = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
    return pytest.mark.slow(missing(test))


def sandboxed(tmp_path, environ=None, **settings):
    """A project in a home folder, as most are."""
    (home := tmp_path / "home").mkdir(exist_ok=True)
    (home / "diary").write_text("private")
    return Bench(home, {"HOME": str(home)} | (environ or {}), sandbox=True, **settings)


@pytest.mark.parametrize(
    ("bwrap", "said"), [(None, "not on PATH"), ("echo no namespaces >&2; exit 1", "no namespaces")]
)
async def test_without_a_working_sandbox_nothing_runs(tmp_path, bwrap, said):
    if bwrap:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{bwrap}")
        (tmp_path / "bwrap").chmod(0o755)
    bench = sandboxed(tmp_path, {"PATH": str(tmp_path)})

    with pytest.raises(InvalidConfig, match=f"{said}|needs Linux"):
        require_sandbox(bench.settings)
    with pytest.raises(ToolError, match="was not run: sandbox = true"):
        await bench.run("bash", command=": > ran")
    assert not (bench.workspace / "ran").exists()


@needs_bubblewrap
async def test_only_the_workspace_is_writable(tmp_path):
    bench = sandboxed(tmp_path)

    writable = "for p in . ~ / /usr /etc /run; do test -w $p && echo $p; done; echo made > file"
    assert await bench.run("bash", command=writable) == Result(".\n")
    await bench.run("bash", command=f"echo scratch > {tmp_path}/scratch")

    assert (bench.workspace / "file").read_text() == "made\n"
    assert not (tmp_path / "scratch").exists()
    assert "CapEff:\t0000000000000000" in await bench.text("bash", command="cat /proc/self/status")


@needs_bubblewrap
async def test_home_state_and_other_processes_are_hidden(tmp_path):
    bench = sandboxed(tmp_path, {"PERDURE_HOME": str(tmp_path / "home/project/var/state")})
    bench.write("var/state/token", "secret")

    seen = await bench.text("bash", command=f"ls -A ~; ls -A var/state; ls /proc/{os.getpid()}")

    assert seen.startswith("project\nls: ") and "No such file" in seen
    account = pwd.getpwuid(os.getuid()).pw_dir
    assert await bench.text("bash", command=f"ls -A {account}") == "[no output]"
    assert (await bench.run("bash", command="mv var elsewhere")).is_error


@needs_bubblewrap
async def test_a_setting_shows_part_of_home_for_reading(tmp_path):
    bench = sandboxed(tmp_path, sandbox_readable=["~/diary", "~/missing", "vendor"])
    (tmp_path / "home/keys").write_text("secret")
    (bench.workspace / "vendor").symlink_to("../keys")

    assert (await bench.run("bash", command="cat ~/keys")).is_error
    assert await bench.text("bash", command="cat ~/diary; test ! -w ~/diary") == "private"


@needs_bubblewrap
async def test_what_would_run_outside_the_sandbox_cannot_be_changed_from_inside(tmp_path):
    path = f"{tmp_path}/home/project/bin:{os.environ['PATH']}"
    bench = sandboxed(tmp_path, {"PATH": path}, tool_modules=["agent/tools.py"])
    files = [
        bench.write(name, "kept") for name in ("perdure.toml", "agent/tools.py", ".git/config")
    ]
    bench.write("bin/bwrap", "#!/bin/sh\necho unconfined").chmod(0o755)

    said = await bench.text(
        "bash",
        command="for f in perdure.toml agent/tools.py .git/config; do echo x > $f; rm $f; done; "
        "mv agent a; mv .git g; echo x > agent/other.py",
    )

    assert [file.read_text() for file in files] == ["kept"] * 3
    assert "unconfined" not in said and (bench.workspace / "agent/other.py").exists()


@needs_bubblewrap
@pytest.mark.parametrize("network", [False, True])
async def test_the_hosts_ports_are_reachable_only_with_the_network_on(tmp_path, network):
    bench = sandboxed(tmp_path, sandbox_network=network)

    with socket.create_server(("127.0.0.1", 0)) as server:
        result = await bench.run(
            "bash", command=f": > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        )

    assert result.is_error != network


@needs_bubblewrap
async def test_stop_ends_even_a_process_that_left_the_session(tmp_path):
    bench = sandboxed(tmp_path)
    context = bench.context()
    await bench.run(
        "bash", context, command="setsid sh -c 'echo up; exec sleep 600' & wait", background=True
    )
    job = Job(context.folder)
    await eventually(lambda: job.tail(9) == "up\n")
    supervisor = psutil.Process(int((job.folder / "identity").read_text().split()[1]))
    family = [child.pid for child in supervisor.children(recursive=True)]

    await job.stop()

    assert len(family) >= 3 and not any(map(is_alive, family))
    assert await job.wait() == JobExit("stopped")


@needs_bubblewrap
def test_the_whole_home_folder_cannot_be_the_workspace(tmp_path):
    with pytest.raises(InvalidConfig, match="work in a project folder"):
        require_sandbox(sandboxed(tmp_path, workspace="..").settings)
