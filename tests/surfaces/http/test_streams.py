import asyncio
import resource
import socket
from contextlib import ExitStack

import pytest

from perdure.core import limits
from perdure.surfaces.http import streams
from perdure.surfaces.server import listener
from perdure.testing import Gate, call, eventually, reply
from tests.support.stories import asked

EVENTS = "/v1/conversations/test/events"


def open_streams(perdure):
    return len(perdure._running.api.streams)


def stalled_reader(perdure):
    """Asks for the stream and never reads it."""
    reader = socket.socket()
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    reader.connect(("127.0.0.1", int(perdure.url.rpartition(":")[2])))
    reader.sendall(
        f"GET {EVENTS} HTTP/1.1\r\nHost: localhost\r\nAccept: text/event-stream\r\n"
        f"Authorization: Bearer {perdure.token}\r\n\r\n".encode()
    )
    return reader


async def fill_the_log(perdure, model):
    """More than the kernel will buffer for a reader."""
    model.script(*["ok"] * 6)
    for _ in range(6):
        await perdure.conversation().ask("x" * (limits.MESSAGE_BYTES - 1))


async def test_last_event_id_wins_over_after_and_deltas_have_no_id(perdure, model, http):
    gate = Gate()
    model.script("one", reply("two", gate))
    await perdure.conversation().ask("1")
    await perdure.conversation().send("2")
    headers = {"accept": "text/event-stream", "last-event-id": "2"}
    text = ""
    async with http.stream("GET", f"{EVENTS}?after=0", headers=headers) as stream:
        async for chunk in stream.aiter_text():
            if "assistant_delta" in (text := text + chunk) and text.endswith("\n\n"):
                break
    frames = [frame for frame in text.split("\n\n") if "data:" in frame]
    assert [frame[:6] for frame in frames] == ["id: 3\n", "id: 4\n", "data: "]


async def test_a_stream_of_nothing_is_an_ordinary_404(http):
    refused = await http.get(EVENTS, headers={"accept": "text/event-stream"})
    assert (refused.status_code, refused.json()["error"]["code"]) == (404, "conversation_not_found")


async def test_a_quiet_stream_is_kept_alive_and_ends_cleanly_at_shutdown(
    perdure, http, monkeypatch
):
    monkeypatch.setattr(streams, "KEEP_ALIVE_SECONDS", 0.01)
    await perdure.conversation().create()
    async with http.stream("GET", EVENTS, headers={"accept": "text/event-stream"}) as stream:
        lines = stream.aiter_lines()
        assert [await anext(lines) for _ in range(6)] == [": keep-alive", ""] * 3
        await perdure.stop()
        assert {line async for line in lines} <= {": keep-alive", ""}


@pytest.mark.perdure(max_streams=1)
async def test_streams_past_the_limit_are_refused_until_one_closes(perdure, http):
    await perdure.conversation().create()
    async with http.sse(EVENTS):
        refused = await http.get(EVENTS, headers={"accept": "text/event-stream"})
        assert refused.status_code == 503
        assert "max_streams" in refused.json()["error"]["message"]
        assert (await http.get(EVENTS)).status_code == 200
    await eventually(lambda: open_streams(perdure) == 0)
    async with http.sse(EVENTS) as stream:
        assert stream.response.status_code == 200


@pytest.mark.perdure(models={"openai:scripted": {"context_window": 100_000_000}})
@pytest.mark.slow
async def test_twenty_stalled_viewers_hold_up_nothing(perdure, model, monkeypatch):
    monkeypatch.setattr(listener, "FINISH_SECONDS", 3600)
    monkeypatch.setattr(listener, "STALL_SECONDS", 3600)
    await fill_the_log(perdure, model)
    conversation = perdure.conversation()
    with ExitStack() as viewers:
        for _ in range(20):
            viewers.enter_context(stalled_reader(perdure))
        await eventually(lambda: open_streams(perdure) == 20)
        model.script(call("write_file", path="a", content="A"), "written")
        asking = asyncio.create_task(conversation.ask("write"))
        await conversation.approve((await asked(conversation)).call_id)
        assert (await asking).text == "written"
        await perdure.stop()


@pytest.mark.slow
@pytest.mark.perdure(models={"openai:scripted": {"context_window": 100_000_000}})
async def test_a_reader_that_takes_nothing_is_dropped(perdure, model, monkeypatch):
    await fill_the_log(perdure, model)
    await eventually(lambda: open_streams(perdure) == 0)
    monkeypatch.setattr(listener, "STALL_SECONDS", 0.5)
    with stalled_reader(perdure):
        await eventually(lambda: open_streams(perdure) == 1)
        await eventually(lambda: open_streams(perdure) == 0)


@pytest.mark.slow
async def test_one_process_holds_five_hundred_streams_and_each_gets_everything(
    perdure, model, http
):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    await perdure.spawn_server()
    await perdure.conversation().create()
    model.script(reply("one ", "two"))
    connected = asyncio.Barrier(501)

    async def read():
        async with http.sse(EVENTS) as frames:
            await connected.wait()
            events = []
            async for frame in frames:
                events.append(frame.json())
                if events[-1]["type"] == "turn_end":
                    break
        text = "".join(event["text"] for event in events if "cursor" not in event)
        return text, [event["cursor"] for event in events if "cursor" in event]

    async with asyncio.TaskGroup() as group:
        readers = [group.create_task(read()) for _ in range(500)]
        await connected.wait()
        await perdure.conversation().send("count")
    assert [reader.result() for reader in readers] == [("one two", [1, 2, 3])] * 500


async def test_a_reader_that_catches_up_is_sent_a_little_at_a_time(perdure, model, monkeypatch):
    await fill_the_log(perdure, model)
    pause, buffered = listener._Connection.pause_writing, []

    def note_and_pause(connection):
        buffered.append(connection.transport.get_write_buffer_size())
        pause(connection)

    monkeypatch.setattr(listener._Connection, "pause_writing", note_and_pause)
    with stalled_reader(perdure):
        await eventually(lambda: buffered)

    assert buffered[0] < 1.5 * limits.MESSAGE_BYTES
