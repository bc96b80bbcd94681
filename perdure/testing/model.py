"""A model server that answers from a script, and is as strict as the real ones."""

import inspect
import itertools
import json
import re
import time
import traceback
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from threading import Lock
from typing import Self

from perdure.testing.listener import Exchange, Listener
from perdure.testing.playing import output_tokens, play, send_failure
from perdure.testing.request import CHARS_PER_TOKEN, Refused, Request
from perdure.testing.script import Failure, Hangup, Reply, Step, as_response
from perdure.testing.waiting import PATIENCE, Flag
from perdure.testing.wire.chat import Chat
from perdure.testing.wire.format import Format, Tokens, require
from perdure.testing.wire.messages import Messages
from perdure.testing.wire.responses import Responses

When = str | Callable[[Request], object] | None
_FORMATS: dict[str, type[Format]] = {
    "/v1/chat/completions": Chat,
    "/v1/responses": Responses,
    "/v1/messages": Messages,
}


@dataclass
class _Script:
    steps: deque[Step]
    when: When
    model: str | None
    endless: bool

    @property
    def selective(self) -> bool:
        return self.when is not None or self.model is not None

    def matches(self, request: Request) -> bool:
        if self.model is not None and self.model != request.model:
            return False
        if isinstance(self.when, str):
            return self.when in request.messages[0].text
        return self.when is None or bool(self.when(request))


class ScriptedModel:
    """Serves Chat Completions, Responses and Messages on loopback from the moment it is made.

    With `strict=False`, for benchmarks, a prompt is parsed only if the script looks at it, and
    `requests` keeps the times but not the bodies.
    """

    def __init__(
        self,
        *,
        api_key: str | None = None,
        context_window: int | None = None,
        strict: bool = True,
        port: int = 0,
    ) -> None:
        self.api_key = api_key
        """When set, any other key gets a 401."""
        self.context_window = context_window
        """When set, a longer prompt gets the provider's overflow error."""
        self.requests: list[Request] = []
        self.problems: list[str] = []
        """Invalid prompts, and requests that no script answered. `verify` raises them."""
        self._strict = strict
        self._scripts: list[_Script] = []
        self._arrivals: defaultdict[int, Flag] = defaultdict(Flag)
        self._lock = Lock()
        self._call_ids = (f"call_{number}" for number in itertools.count(1))
        self._listener = Listener(self._handle, port)
        self.url = f"http://127.0.0.1:{self._listener.port}"
        self.openai_url = f"{self.url}/v1"

    @property
    def environ(self) -> dict[str, str]:
        """Points perdure and both vendors' SDKs at this model."""
        key = self.api_key or "sk-scripted-model-key"
        return {
            "PERDURE_MODEL": "openai:scripted",
            "OPENAI_BASE_URL": self.openai_url,
            "OPENAI_API_KEY": key,
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": key,
        }

    @property
    def providers(self) -> dict[str, dict[str, str]]:
        """The `providers` setting, with one provider for each wire format, named after it."""
        urls = {"chat": self.openai_url, "responses": self.openai_url, "messages": self.url}
        return {api: {"api": api, "base_url": url} for api, url in urls.items()}

    def script(self, *steps: Step, when: When = None, model: str | None = None) -> None:
        """Answer the next requests with these steps, one each, after any scripted before.

        `when` is text in the first message, or a test of the request. A request that matches a
        script with `when` or `model` is never answered from a script with neither.
        """
        self._add(_Script(deque(steps), when, model, endless=False))

    def always(self, step: Step, *, when: When = None, model: str | None = None) -> None:
        """Answer with this step whenever `script` has left nothing. The latest call wins."""
        self._add(_Script(deque([step]), when, model, endless=True))

    @property
    def unused(self) -> list[Step]:
        with self._lock:
            return [step for each in self._scripts if not each.endless for step in each.steps]

    async def received(self, count: int = 1, timeout: float = PATIENCE) -> Request:
        """Wait for the request of this number, counting from 1."""
        with self._lock:
            arrival = self._arrivals[count]
            if len(self.requests) >= count:
                arrival.set()
        await arrival.expect(
            timeout, lambda: f"the model has had {len(self.requests)} requests, not {count}"
        )
        return self.requests[count - 1]

    def verify(self) -> None:
        if self.problems:
            raise AssertionError("the scripted model says:\n" + "\n".join(self.problems))

    def close(self) -> None:
        self._listener.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close()
        if kind is None:
            self.verify()

    def _add(self, script: _Script) -> None:
        for step in script.steps:
            if not callable(step):
                as_response(step)  # A mistake should fail the line that made it.
        with self._lock:
            self._scripts.append(script)

    async def _handle(self, exchange: Exchange) -> None:
        wire = _FORMATS.get(exchange.path)
        if wire is None:
            return self._handle_other(exchange)
        request = Request(wire.api, exchange.body, exchange.headers, wire.read)
        with self._lock:
            self.requests.append(request)
            number = len(self.requests)
            if number in self._arrivals:
                self._arrivals[number].set()
        try:
            answer = self._refusal(request, wire, number) or await self._answer(request, number)
            if isinstance(answer, Failure):
                send_failure(exchange, wire, answer)
            elif isinstance(answer, Reply):
                await self._reply(answer, request, wire, number, exchange)
        finally:
            request.finished_at = request.finished_at or time.monotonic()
            if not self._strict:
                request.forget()
        return None

    def _handle_other(self, exchange: Exchange) -> None:
        if exchange.path != "/v1/models":
            send_failure(exchange, Chat, Failure(404, f"No route {exchange.path}", "unknown_url"))
        elif failure := self._wrong_key(exchange.headers):
            send_failure(exchange, Chat, failure)
        else:
            listed = {"id": "scripted", "object": "model", "type": "model"}
            exchange.send_json(200, {"object": "list", "data": [listed], "has_more": False})

    def _wrong_key(self, headers: dict[str, str]) -> Failure | None:
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        if self.api_key in (None, key):
            return None
        # Some providers do repeat the key, which is a way for it to leak into logs.
        return Failure(401, f"Incorrect API key provided: {key}")

    def _refusal(self, request: Request, wire: type[Format], number: int) -> Failure | None:
        if failure := self._wrong_key(dict(request.headers)):
            return failure
        if not self._strict:
            return None
        try:
            require(request.model, "the request names no model")
            require(not _has_lone_surrogate(request), "the body is not valid JSON: lone surrogate")
            tokens = request.tokens
        except Refused as refusal:
            return self._problem(f"request {number} ({wire.api}) is refused: {refusal}")
        except (LookupError, ValueError, TypeError, AttributeError) as error:
            return self._problem(f"request {number} ({wire.api}) is malformed: {error!r}")
        if self.context_window is not None and tokens > self.context_window:
            return wire.overflow(tokens, self.context_window)
        return None

    async def _answer(self, request: Request, number: int) -> Reply | Failure | Hangup:
        try:
            step = self._next_step(request)
            if step is None:
                return self._problem(f"the script has run out at request {number}: {request}")
            if callable(step):
                answer = step(request)
                step = await answer if inspect.isawaitable(answer) else answer
            return as_response(step)
        except Exception:
            return self._problem(f"the script failed at request {number}: {traceback.format_exc()}")

    def _next_step(self, request: Request) -> Step | None:
        with self._lock:
            scripts = list(self._scripts)
        chosen = [each for each in scripts if each.selective and each.matches(request)]
        chosen = chosen or [each for each in scripts if not each.selective]
        with self._lock:
            for script in chosen:
                if script.steps and not script.endless:
                    return script.steps.popleft()
        return next((script.steps[0] for script in reversed(chosen) if script.endless), None)

    async def _reply(
        self, reply: Reply, request: Request, wire: type[Format], number: int, exchange: Exchange
    ) -> None:
        if self._strict:
            model, stream, size = request.model, bool(request.body.get("stream")), request.tokens
        else:
            model, size = "scripted", len(request.raw) // CHARS_PER_TOKEN
            stream = re.search(rb'"stream": ?true', request.raw) is not None
        tokens = Tokens(*reply.usage or (size, output_tokens(reply)))
        writer = wire(request, model, number, tokens)
        await play(reply, writer, exchange, self._call_ids, stream=stream)

    def _problem(self, text: str) -> Failure:
        self.problems.append(text)
        return Failure(400, text)


def _has_lone_surrogate(request: Request) -> bool:
    if not re.search(rb"\\u[dD][89a-fA-F]", request.raw):
        return False
    return re.search("[\ud800-\udfff]", json.dumps(request.body, ensure_ascii=False)) is not None
