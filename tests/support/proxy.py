"""An HTTP proxy in front of a test's server, which misbehaves on request."""

import json
from contextlib import asynccontextmanager

import httpx2
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse

from perdure.surfaces.server.listener import listening
from perdure.surfaces.server.ports import listen_on, url_of


class Proxy:
    def __init__(self, upstream, url):
        self.url = url
        self.requests = []
        self.dropped = []
        self.drops = lambda event: False
        """Which events to leave out of streams, which stay open."""
        self.rewrites = lambda event: event
        self.replaces = None
        """An async function of a request and its reply, which may give another reply."""
        self._upstream = upstream

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        self.requests.append((request.method, request.url.path))
        forwarded = self._upstream.build_request(
            request.method,
            request.url.path,
            params=request.url.query,
            content=await request.body(),
            headers={k: v for k, v in request.headers.items() if k in ("authorization", "accept")},
        )
        answer = await self._upstream.send(forwarded, stream=True)
        kind = answer.headers.get("content-type", "")
        try:
            if kind.startswith("text/event-stream"):
                response = StreamingResponse(self._frames(answer), media_type=kind)
            else:
                response = Response(await answer.aread(), answer.status_code, answer.headers)
                response = (self.replaces and await self.replaces(request, response)) or response
            await response(scope, receive, send)
        finally:
            await answer.aclose()

    async def _frames(self, answer):
        async for frame in httpx2.EventSource(answer):
            event = frame.json()
            if self.drops(event):
                self.dropped.append(event["type"])
            else:
                yield f"data: {json.dumps(self.rewrites(event))}\n\n"


def bad_gateway():
    return PlainTextResponse("Bad Gateway", 502)


@asynccontextmanager
async def proxy_to(url):
    async with httpx2.AsyncClient(base_url=url, trust_env=False, timeout=60) as upstream:
        with listen_on("127.0.0.1", 0) as listener:
            proxy = Proxy(upstream, url_of(listener))
            async with listening(proxy, listener):
                yield proxy
