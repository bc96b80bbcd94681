"""Runs one shell command apart from the worker, and leaves its outcome in the job's folder.

This file is a script that starts once for each command, so it imports only what is built into
the interpreter. It reads its order from stdin. The folder holds:

    identity   the boot id and the session id, then the command's pid and start time
    output     stdout and stderr together
    exit       how the job ended; written once nothing of it is running
    control    a FIFO that has a reader for as long as the supervisor lives; a byte means "stop"
    ended      a FIFO that becomes readable when the supervisor finishes or dies
"""

import marshal
import os
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # `signal` imports `enum`, which would double the start-up time.

IDENTITY, OUTPUT, EXIT, CONTROL, ENDED = "identity", "output", "exit", "control", "ended"

_HAS_PROC = sys.platform == "linux"
_TERM_SECONDS = 0.1
_KILL_SECONDS = 10
_STRAGGLER_SECONDS = 0.25
_CHUNK = 1 << 16
_LEFT_RUNNING = (
    b"\n[The command left processes running, and they were ended. "
    b"For one that should go on, use background=true and no '&'.]\n"
)


class Output:
    """A file that stays within `cap` bytes by dropping its middle."""

    def __init__(self, descriptor: int, cap: int) -> None:
        self._file = descriptor
        self._cap = max(cap, 1024)
        self._head = self._cap // 2
        self._tail = min(self._cap // 8, 1 << 20)
        self._size = self._total = 0

    def copy_from(self, pipe: int) -> bool:
        """False at the end of the input."""
        data = os.read(pipe, min(_CHUNK, self._cap // 4))
        self.write(data)
        return bool(data)

    def write(self, data: bytes) -> None:
        try:
            if self._size + len(data) > self._cap:
                self._drop_middle()
            self._size += os.pwrite(self._file, data, self._size)
        except OSError:
            pass  # A full disk costs the output, not the command.
        self._total += len(data)

    def _drop_middle(self) -> None:
        gap = f"\n[… {self._total - self._head - self._tail:,} bytes dropped …]\n".encode()
        tail = os.pread(self._file, self._tail, self._size - self._tail)
        self._size = self._head + os.pwrite(self._file, gap + tail, self._head)
        os.ftruncate(self._file, self._size)


class Supervisor:
    def __init__(self, folder: str, boot: str, cap: int) -> None:
        """Prepare the job's folder under another name, so that it appears whole or not at all."""
        self._folder = folder
        self._draft = f"{folder}.{os.urandom(4).hex()}.draft"
        os.makedirs(self._draft, mode=0o700)
        self._identity = os.open(f"{self._draft}/{IDENTITY}", os.O_WRONLY | os.O_CREAT, 0o600)
        os.write(self._identity, f"{boot}\n{os.getpid()}\n".encode())
        self._output = Output(
            os.open(f"{self._draft}/{OUTPUT}", os.O_RDWR | os.O_CREAT, 0o600), cap
        )
        self._control = _fifo(f"{self._draft}/{CONTROL}")
        self._ended = _fifo(f"{self._draft}/{ENDED}")
        self._signals = _signal_pipe()

    def claim(self) -> bool:
        return claim(self._draft, self._folder)

    def run(self, argv: list[str], cwd: str, env: dict[str, str], seconds: float) -> None:
        pipe, writer = os.pipe()
        try:
            os.chdir(cwd)
            pid = _spawn(argv, env, writer)
        except OSError as error:
            self._output.write(f"The command could not start: {error}\n".encode(errors="replace"))
            self._finish("exited 126")
            return
        os.close(writer)
        os.write(self._identity, f"{pid}\n{start_time(pid)}\n".encode())
        _let_the_worker_go()
        ending = self._watch(pid, pipe, time.monotonic() + seconds)
        exited = ending.startswith("exited")
        left_running = exited and self._has_stragglers(pipe)
        if left_running or not exited:
            end_session(os.getpid())
        if not exited:
            # A process forked by one that was dying could have slipped between two looks.
            _signal_each([pid], signal.SIGKILL)
            os.waitpid(pid, os.WNOHANG)
        self._drain(pipe, 0)
        if left_running:
            self._output.write(_LEFT_RUNNING)
        self._finish(ending)

    def _watch(self, pid: int, pipe: int, deadline: float) -> str:
        sources = [self._signals, self._control, pipe]
        while (left := deadline - time.monotonic()) > 0:
            ready = select.select(sources, [], [], min(left, 3600))[0]
            if self._signals in ready:
                if set(os.read(self._signals, 256)) != {signal.SIGCHLD}:
                    return "lost"  # Told to end, as when the host shuts down.
                done, status = os.waitpid(pid, os.WNOHANG)
                if done:
                    code = os.waitstatus_to_exitcode(status)
                    return f"exited {code if code >= 0 else 128 - code}"
            if self._control in ready:
                return "stopped"
            if pipe in ready and not self._output.copy_from(pipe):
                sources.remove(pipe)
        return "timed_out"

    def _has_stragglers(self, pipe: int) -> bool:
        """Gives such things as the `tee` in `make > >(tee log)` a moment to finish."""
        deadline = time.monotonic() + _STRAGGLER_SECONDS
        while members(os.getpid()):
            if time.monotonic() > deadline:
                return True
            self._drain(pipe, 0.005)
            time.sleep(0.002)
        return False

    def _drain(self, pipe: int, patience: float) -> None:
        # A daemon that left the session may hold the pipe open, and even write to it for ever.
        deadline = time.monotonic() + _STRAGGLER_SECONDS
        while select.select([pipe], [], [], patience)[0] and self._output.copy_from(pipe):
            if time.monotonic() > deadline:
                return

    def _finish(self, ending: str) -> None:
        path = f"{self._folder}/{EXIT}"
        with open(f"{path}.draft", "w") as file:
            file.write(ending)
        os.rename(f"{path}.draft", path)
        os.write(self._ended, b".")
        os.unlink(f"{self._folder}/{CONTROL}")
        os.unlink(f"{self._folder}/{ENDED}")


def claim(draft: str, folder: str) -> bool:
    """Make `draft` the job's folder, unless there is one. Of all who try, one succeeds."""
    try:
        os.rename(draft, folder)
    except OSError:
        for name in os.listdir(draft):
            os.unlink(f"{draft}/{name}")
        os.rmdir(draft)
        if not os.path.isdir(folder):
            raise
        return False
    # Were the folder to vanish in a power cut, the command would be run a second time.
    parent = os.open(os.path.dirname(folder), os.O_RDONLY)
    try:
        os.fsync(parent)
    finally:
        os.close(parent)
    return True


def members(session: int) -> list[int]:
    """The live processes of a job. A session also holds the groups that `timeout` and such make."""
    found = []
    for name in os.listdir("/proc") if _HAS_PROC else _ps("-A -o pid=").split():
        try:
            if name.isdigit() and (pid := int(name)) != session and os.getsid(pid) == session:
                state = _stat(pid)[0] if _HAS_PROC else _ps(f"-o stat= -p {pid}")
                if state[:1] not in "ZX":
                    found.append(pid)
        except (OSError, IndexError):
            continue
    return found


def end_session(session: int) -> None:
    """Ask every process to end, then kill those that have not, and wait until they are gone."""
    began = time.monotonic()
    _signal_each(members(session), signal.SIGTERM)
    while (pids := members(session)) and (waited := time.monotonic() - began) < _KILL_SECONDS:
        if waited > _TERM_SECONDS and not _signal_each(pids, signal.SIGKILL):
            return  # What remains belongs to another user, through sudo.
        time.sleep(0.002)


def start_time(pid: int) -> str:
    """Tells a process from a later one with the same pid. Empty if there is none."""
    try:
        return _stat(pid)[19] if _HAS_PROC else _ps(f"-o lstart= -p {pid}")
    except (OSError, IndexError):
        return ""


def _signal_each(pids: list[int], number: int) -> bool:
    permitted = False
    for pid in pids:
        try:
            # By group, which also reaches a child that was forked since the list was made.
            os.killpg(os.getpgid(pid), number)
        except PermissionError:
            continue
        except ProcessLookupError:
            pass
        permitted = True
    return permitted


def _stat(pid: int) -> list[str]:
    with open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].decode().split()


def _ps(options: str) -> str:
    with os.popen(f"LC_ALL=C TZ=UTC /bin/ps {options}") as ps:
        return ps.read().strip()


def _fifo(path: str) -> int:
    os.mkfifo(path, 0o600)
    return os.open(path, os.O_RDWR | os.O_NONBLOCK)


def _signal_pipe() -> int:
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    numbers = (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
    for number in numbers:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
    return reader


def _spawn(argv: list[str], env: dict[str, str], output: int) -> int:
    return os.posix_spawn(
        argv[0],
        argv,
        env,
        file_actions=[
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_DUP2, output, 1),
            (os.POSIX_SPAWN_DUP2, output, 2),
        ],
        setpgroup=0,
        setsigmask=(),
        # Python ignores the first two, and a child would inherit that.
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGQUIT),
    )


def _let_the_worker_go() -> None:
    """The worker reads our stderr to its end, to learn whether the job started."""
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null, descriptor)


def main() -> None:
    order = marshal.loads(sys.stdin.buffer.read())
    if os.fork():
        os._exit(0)  # No longer the worker's child: nothing to reap, and out of its tree.
    os.setsid()
    supervisor = Supervisor(order["folder"], order["boot"], order["cap"])
    if supervisor.claim():
        supervisor.run(order["argv"], order["cwd"], order["env"], order["seconds"])
    os._exit(0)


if __name__ == "__main__":
    main()
