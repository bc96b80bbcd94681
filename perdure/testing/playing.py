"""Sending one scripted reply."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import assert_never

from perdure.testing.listener import Exchange
from perdure.testing.request import CHARS_PER_TOKEN
from perdure.testing.script import (
    NEXT_ID,
    Chunk,
    Failure,
    Hangup,
    Pause,
    Reply,
    Thinking,
    ToolCall,
)
from perdure.testing.waiting import Gate
from perdure.testing.wire.format import Format, event, pieces


def send_failure(exchange: Exchange, wire: type[Format], failure: Failure) -> None:
    headers = {} if failure.retry_after is None else {"retry-after": str(failure.retry_after)}
    exchange.send_json(failure.status, wire.error_body(failure), headers)


def output_tokens(reply: Reply) -> int:
    characters = 0
    for part in reply.parts:
        match part:
            case str(text) | Thinking(text=text) | ToolCall(arguments=text):
                characters += len(text)
    return characters // CHARS_PER_TOKEN + 1


async def play(
    reply: Reply, wire: Format, exchange: Exchange, call_ids: Iterator[str], *, stream: bool
) -> None:
    if reply.hold:
        await reply.hold.hold()
    write = exchange.write if stream else lambda events: None
    if stream:
        exchange.begin(200, {"content-type": "text/event-stream"})
    write(wire.begin())
    for part in reply.parts:
        if isinstance(part, Failure | Hangup):
            return _break_off(part, wire, exchange, stream)
        if isinstance(part, Gate | Pause):
            exchange.flush()
            await (part.hold() if isinstance(part, Gate) else asyncio.sleep(part.seconds))
        else:
            write(_events(part, wire, call_ids))
    write(wire.finish(reply.finish))
    wire.request.finished_at = time.monotonic()
    if not stream:
        exchange.send_json(200, wire.whole())
    elif reply.linger:
        exchange.flush()
        await asyncio.Event().wait()
    else:
        exchange.end()
    return None


def _events(part: str | Thinking | ToolCall | Chunk, wire: Format, call_ids: Iterator[str]) -> str:
    match part:
        case str():
            return "".join(map(wire.text, pieces(part)))
        case Thinking():
            return wire.thinking(part.text)
        case ToolCall():
            return wire.call(replace(part, id=next(call_ids)) if part.id == NEXT_ID else part)
        case Chunk():
            return part.data if isinstance(part.data, str) else event(part.data)
        case _:
            assert_never(part)


def _break_off(part: Failure | Hangup, wire: Format, exchange: Exchange, stream: bool) -> None:
    if isinstance(part, Failure) and not stream:
        send_failure(exchange, type(wire), part)
    elif isinstance(part, Failure):
        exchange.write(wire.error(part))
        exchange.end()
    elif part.clean and stream:
        exchange.end()
    else:
        exchange.flush()
