"""A small HTTP server on its own thread, whose handler decides every byte and when it is sent."""

import asyncio
import json
import socket
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

import h11


class Exchange:
    """One request, and the means to answer it."""

    def __init__(
        self, head: h11.Request, body: bytes, http: h11.Connection, writer: asyncio.StreamWriter
    ) -> None:
        self.path = head.target.decode().partition("?")[0]
        self.headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        self.body = body
        self._http, self._writer = http, writer
        self._unsent: list[bytes] = []

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self._add(h11.Response(status_code=status, headers=list(headers.items())))

    def write(self, text: str) -> None:
        """Nothing leaves before `flush`, so that a reply with no waits in it is one write."""
        if text:
            self._add(h11.Data(data=text.encode()))

    def flush(self) -> None:
        self._writer.write(b"".join(self._unsent))
        self._unsent.clear()

    def end(self) -> None:
        self._add(h11.EndOfMessage())
        self.flush()

    def send_json(self, status: int, body: object, headers: Mapping[str, str] = {}) -> None:
        text = json.dumps(body)
        own = {"content-type": "application/json", "content-length": str(len(text))}
        self.begin(status, {**own, **headers})
        self.write(text)
        self.end()

    def _add(self, event: h11.Event) -> None:
        self._unsent.append(self._http.send(event) or b"")


class Listener:
    """A handler is cancelled if its client hangs up. Returning without `end` hangs up too."""

    def __init__(self, handle: Callable[[Exchange], Awaitable[None]], port: int) -> None:
        self._handle = handle
        self._socket = socket.create_server(("127.0.0.1", port), backlog=1024)
        self.port: int = self._socket.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="scripted model", daemon=True)
        self._thread.start()

    def close(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        server = await asyncio.start_server(
            self._converse, sock=self._socket, backlog=1024, limit=1 << 20
        )
        await self._closing.wait()
        server.close()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # asyncio does this itself only for sockets that it made.
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        http = h11.Connection(h11.SERVER)
        reading = asyncio.ensure_future(_receive(reader))
        try:
            with suppress(h11.RemoteProtocolError, asyncio.CancelledError):
                while request := await _read_request(http, reader, await reading):
                    reading = asyncio.ensure_future(_receive(reader))
                    handling = asyncio.ensure_future(self._handle(Exchange(*request, http, writer)))
                    await asyncio.wait((reading, handling), return_when=asyncio.FIRST_COMPLETED)
                    if handling.cancel():
                        return
                    handling.result()
                    if http.our_state is not h11.DONE:
                        return
                    http.start_next_cycle()
        finally:
            reading.cancel()
            writer.close()


async def _receive(reader: asyncio.StreamReader) -> bytes:
    try:
        return await reader.read(1 << 20)
    except ConnectionError:
        return b""


async def _read_request(
    http: h11.Connection, reader: asyncio.StreamReader, first: bytes
) -> tuple[h11.Request, bytes] | None:
    http.receive_data(first)
    head, body = None, []
    while True:
        event = http.next_event()
        if event is h11.NEED_DATA:
            http.receive_data(await _receive(reader))
        elif isinstance(event, h11.Request):
            head = event
        elif isinstance(event, h11.Data):
            body.append(event.data)
        else:
            return (head, b"".join(body)) if head and isinstance(event, h11.EndOfMessage) else None
