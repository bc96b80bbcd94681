"""How a command starts and ends: its event loop, its one error message and its exit status."""

import functools
import io
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress

from perdure.core.errors import PerdureError
from perdure.surfaces.cli.terminal import ReaderGone, emit_json, say

TYPE_CHECKING = False  # `typing` alone would be a tenth of the time that `perdure ls` takes.
if TYPE_CHECKING:
    from typing import Any, ParamSpec, TypeVar

    P = ParamSpec("P")
    T = TypeVar("T")

COMPLETED, FAILED, BAD_USAGE, WAITING, INTERRUPTED = 0, 1, 2, 3, 130
READER_GONE = 141  # What a shell reports for SIGPIPE.


def guarded(command: Callable[[], None], *, as_json: bool = False) -> int:
    """Run a command and give its exit status. Only a bug in perdure shows a traceback."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        command()
    except KeyboardInterrupt:
        return INTERRUPTED
    except ReaderGone:
        return READER_GONE
    except PerdureError as error:
        say(f"perdure: {error.message}")
        if as_json:
            with suppress(ReaderGone):
                emit_json({"error": {"code": error.code, "message": error.message}})
        is_callers = error.http_status < 500 and error.http_status != 409
        return BAD_USAGE if is_callers else FAILED
    except OSError as error:
        say(f"perdure: {error}")
        return FAILED
    return COMPLETED


def blocking(command: "Callable[P, Coroutine[Any, Any, T]]") -> "Callable[P, T]":
    """Let Typer call an `async def` command."""

    @functools.wraps(command)
    def run(*args: "P.args", **kwargs: "P.kwargs") -> "T":
        import asyncio

        with asyncio.Runner() as runner:
            try:
                return runner.run(command(*args, **kwargs))
            except KeyboardInterrupt:
                # A second Ctrl-C lands anywhere, and asyncio would report each task it cut short.
                runner.get_loop().set_exception_handler(lambda *_: None)
                raise

    return run
