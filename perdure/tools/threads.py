"""Running blocking work without holding up the event loop, or the worker's exit."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


async def in_thread(work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `asyncio.to_thread`, on a daemon thread of its own.

    A pool would be wrong: calls that hang would use it up, and Python joins it at exit.
    """
    outcome: Future[T] = Future()
    context = contextvars.copy_context()

    def run() -> None:
        if not outcome.set_running_or_notify_cancel():
            return
        try:
            outcome.set_result(context.run(work, *args, **kwargs))
        except BaseException as error:
            outcome.set_exception(as_failure(error))

    threading.Thread(target=run, name="perdure-tool", daemon=True).start()
    return await asyncio.wrap_future(outcome)


def as_failure(error: BaseException) -> Exception:
    """Wrap what asyncio would not pass on as a failure, such as the `SystemExit` of a script."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    failure = RuntimeError(f"the tool raised {error!r}")
    failure.__cause__ = error
    return failure
