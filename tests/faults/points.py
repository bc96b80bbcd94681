"""Crash points: the moments after a commit, a signal or an effect that nobody has yet heard of.

Members name the points as they pass them, so a new kind of commit is covered without being listed.
"""

import os
import signal


class Points:
    def __init__(self, root):
        self._folder = root / "points"
        self._passed = set()

    def create(self):
        for name in ("seen", "crash", "freeze", "at-work"):
            (self._folder / name).mkdir(parents=True)
        (self._folder / "fired").touch()

    def reach(self, point):
        """In a member: die or freeze here if the point is armed. Only one member can."""
        if point not in self._passed:
            self._passed.add(point)
            (self._folder / "seen" / point).touch()
            (self._folder / "at-work" / str(os.getpid())).touch()
        for how, number in (("crash", signal.SIGKILL), ("freeze", signal.SIGSTOP)):
            try:
                (self._folder / how / point).unlink()
            except FileNotFoundError:
                continue
            with (self._folder / "fired").open("a") as fired:
                print(how, os.getpid(), point, file=fired)
            os.kill(os.getpid(), number)

    def has_worked(self, pid):
        return (self._folder / "at-work" / str(pid)).exists()

    def seen(self):
        return self._names("seen")

    def armed(self, how):
        return self._names(how)

    def arm(self, how, point):
        (self._folder / how / point).touch()

    def disarm(self):
        for how in ("crash", "freeze"):
            for point in self.armed(how):
                (self._folder / how / point).unlink(missing_ok=True)

    def fired(self):
        """How, which process and where, in order."""
        lines = (self._folder / "fired").read_text().splitlines()
        return [(how, int(pid), at) for how, pid, at in (line.split(" ", 2) for line in lines)]

    def _names(self, kind):
        return sorted(path.name for path in (self._folder / kind).iterdir())
