"""A request to the scripted model, in the same shape whichever wire format carried it."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

Api = Literal["chat", "responses", "messages"]
Body = dict[str, Any]
CHARS_PER_TOKEN = 4


class Refused(Exception):
    """A real provider would answer this prompt with status 400."""


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: Body


@dataclass(frozen=True)
class Message:
    role: Literal["user", "assistant", "tool"]
    text: str = ""
    calls: tuple[Call, ...] = ()
    call_id: str | None = None
    is_error: bool = False
    """Only the Messages format can say so."""
    media: tuple[str, ...] = ()
    """The media type of each image or file."""
    reasoning: str = ""


@dataclass(frozen=True)
class Prompt:
    system: str
    tool_specs: dict[str, Body]
    messages: list[Message]


@dataclass(repr=False)
class Request:
    api: Api
    raw: bytes
    headers: Mapping[str, str]
    """With names in lower case."""
    read: Callable[[Body], Prompt]
    received_at: float = field(default_factory=time.monotonic)
    finished_at: float | None = None
    """When the reply's last bytes were sent, on the clock of `time.monotonic`."""

    @cached_property
    def body(self) -> Body:
        body: Body = json.loads(self.raw.decode())
        return body

    @cached_property
    def _prompt(self) -> Prompt:
        return self.read(self.body)

    @property
    def model(self) -> str:
        return str(self.body["model"])

    @property
    def system(self) -> str:
        return self._prompt.system

    @property
    def tool_specs(self) -> dict[str, Body]:
        """Each tool's `description` and `parameters`, by name."""
        return self._prompt.tool_specs

    @property
    def tools(self) -> list[str]:
        return list(self.tool_specs)

    @property
    def messages(self) -> list[Message]:
        return self._prompt.messages

    @property
    def last(self) -> Message:
        return self.messages[-1]

    @property
    def roles(self) -> list[str]:
        return [message.role for message in self.messages]

    @property
    def texts(self) -> list[str]:
        return [message.text for message in self.messages]

    @property
    def tokens(self) -> int:
        """The prompt's size. An image or a file counts as a thousand, whatever its bytes."""
        characters = len(self.system) + len(json.dumps(self.tool_specs))
        for message in self.messages:
            characters += len(message.text) + 1000 * CHARS_PER_TOKEN * len(message.media)
            characters += sum(len(json.dumps(call.arguments)) for call in message.calls)
        return characters // CHARS_PER_TOKEN + 1

    def forget(self) -> None:
        """Let go of the body. All of a conversation's bodies take the square of its length."""
        self.raw = b""
        vars(self).pop("body", None)
        vars(self).pop("_prompt", None)

    def __repr__(self) -> str:
        try:
            return f"<{self.api} request ending in {self.last.role} {self.last.text[:200]!r}>"
        except (Refused, LookupError, ValueError, TypeError, AttributeError):
            return f"<{self.api} request {self.raw[:200]!r}>"
