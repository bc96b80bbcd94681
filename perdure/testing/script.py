"""The language in which a test says what the model answers."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from perdure.testing.request import Request
from perdure.testing.waiting import Gate

Finish = Literal["stop", "length", "refusal"]
NEXT_ID = "<next>"


@dataclass(frozen=True)
class Thinking:
    text: str


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str
    id: str | None


@dataclass(frozen=True)
class Pause:
    seconds: float


@dataclass(frozen=True)
class Failure:
    status: int
    message: str
    code: str | None = None
    retry_after: float | str | None = None


@dataclass(frozen=True)
class Hangup:
    clean: bool


@dataclass(frozen=True)
class Chunk:
    data: Mapping[str, Any] | str


Part = str | Thinking | ToolCall | Gate | Pause | Failure | Hangup | Chunk


@dataclass(frozen=True)
class Reply:
    parts: tuple[Part, ...]
    hold: Gate | None
    finish: Finish
    usage: tuple[int, ...] | None
    linger: bool


Answer = Reply | Part | Sequence[Part]
Step = Answer | Callable[[Request], Answer | Awaitable[Answer]]


def reply(
    *parts: Part,
    hold: Gate | None = None,
    finish: Finish = "stop",
    usage: tuple[int, int] | tuple[int, int, int] | None = None,
    linger: bool = False,
) -> Reply:
    """One reply, whose parts are streamed in order. A `Gate` among them holds it there.

    `hold` holds it before its first byte. `usage` is input, output and, optionally, how many of
    the input tokens were cached; by default it is counted from the text. `linger` keeps the
    connection open after the finish marker.
    """
    for part in parts:
        if not isinstance(part, Part):
            raise TypeError(f"{part!r} cannot be part of a reply; use text, call(), think(), …")
    if finish not in get_args(Finish):
        raise ValueError(f"finish is {finish!r}; use one of {', '.join(get_args(Finish))}")
    return Reply(parts, hold, finish, usage, linger)


def call(name: str, /, **arguments: Any) -> ToolCall:
    """A tool call. A model numbers its calls `call_1`, `call_2` and so on as it sends them."""
    return raw_call(name, arguments)


def raw_call(name: str, arguments: Mapping[str, Any] | str, id: str | None = NEXT_ID) -> ToolCall:
    """A call whose arguments need not be JSON, and whose id may be chosen or left out."""
    return ToolCall(name, arguments if isinstance(arguments, str) else json.dumps(arguments), id)


def think(text: str) -> Thinking:
    """Reasoning, with whatever signature the wire format gives it."""
    return Thinking(text)


def pause(seconds: float) -> Pause:
    return Pause(seconds)


def fail(
    status: int = 500,
    message: str = "The scripted model failed on purpose.",
    *,
    code: str | None = None,
    retry_after: float | str | None = None,
) -> Failure:
    """As a step, an HTTP error. Inside `reply`, an error within a stream whose status is 200."""
    return Failure(status, message, code, retry_after)


def drop() -> Hangup:
    """Break the connection."""
    return Hangup(clean=False)


def cut() -> Hangup:
    """End the stream properly as far as HTTP goes, but with no finish marker."""
    return Hangup(clean=True)


def raw(data: Mapping[str, Any] | str) -> Chunk:
    """One server-sent event with this JSON or, given a string, exactly these characters."""
    return Chunk(data)


def as_response(answer: Answer) -> Reply | Failure | Hangup:
    if isinstance(answer, Reply | Failure | Hangup):
        return answer
    return reply(*answer) if isinstance(answer, list | tuple) else reply(answer)  # type: ignore[arg-type]
