"""Anthropic's Messages."""

import hashlib
import json
import re
from contextlib import suppress
from itertools import groupby
from typing import Any

from perdure.testing.request import Body, Call, Message, Prompt, Refused, Request
from perdure.testing.script import Failure, Finish, ToolCall
from perdure.testing.wire.format import (
    Format,
    Tokens,
    check_order,
    event,
    halves,
    pieces,
    read_tools,
    require,
)

MOST_CACHE_POINTS = 4
_REASONS = {"stop": "end_turn", "length": "max_tokens", "refusal": "refusal"}
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_ERRORS = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class Messages(Format):
    api = "messages"

    def __init__(self, request: Request, model: str, number: int, tokens: Tokens) -> None:
        super().__init__(request, model, number, tokens)
        self._blocks: list[Body] = []
        self._in_text = False
        self._message: Body = {
            "id": f"msg_{number}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": self._blocks,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {
                "input_tokens": tokens.input - tokens.cached,
                "cache_read_input_tokens": tokens.cached,
                "cache_creation_input_tokens": 0,
                "output_tokens": 1,
            },
        }

    @staticmethod
    def read(body: Body) -> Prompt:
        require(body.get("max_tokens"), "max_tokens: Field required")
        system = _blocks(body.get("system") or [])
        messages: list[Message] = []
        marked = [*system, *body.get("tools", ())]
        for role, turns in groupby(body["messages"], lambda message: message["role"]):
            contents = [_blocks(turn["content"]) for turn in turns]
            require(all(contents), f"a {role} message has no content")
            blocks = [block for content in contents for block in content]
            marked += blocks
            require(role in ("user", "assistant"), f"{role!r} is not a role")
            if role == "assistant":
                messages.append(_assistant(blocks))
            else:
                messages += [message for content in contents for message in _user(content)]
        points = sum("cache_control" in block for block in marked)
        require(points <= MOST_CACHE_POINTS, f"{points} blocks with cache_control are too many")
        check_order(messages)
        if any(block.get("type") == "thinking" for block in marked):
            _prefix(body)
        tools = read_tools(body.get("tools", ()), "input_schema")
        return Prompt(_content(system)[0], tools, messages)

    @staticmethod
    def error_body(failure: Failure) -> Body:
        usual = "api_error" if failure.status >= 500 else "invalid_request_error"
        kind = failure.code or _ERRORS.get(failure.status, usual)
        return {"type": "error", "error": {"type": kind, "message": failure.message}}

    @staticmethod
    def overflow(tokens: int, window: int) -> Failure:
        return Failure(400, f"prompt is too long: {tokens} tokens > {window} maximum")

    def begin(self) -> str:
        return event({"type": "message_start", "message": self._message}) + event({"type": "ping"})

    def text(self, piece: str) -> str:
        events = "" if self._in_text else self._start(type="text", text="")
        self._in_text = True
        self._blocks[-1]["text"] += piece
        return events + self._delta(type="text_delta", text=piece)

    def thinking(self, text: str) -> str:
        events = self._start(type="thinking", thinking="", signature="")
        events += "".join(self._delta(type="thinking_delta", thinking=p) for p in pieces(text))
        signature = _sign(_prefix(self.request.body), text)
        self._blocks[-1].update(thinking=text, signature=signature)
        return events + self._delta(type="signature_delta", signature=signature) + self._stop()

    def call(self, call: ToolCall) -> str:
        events = self._start(type="tool_use", id=call.id or "", name=call.name, input={})
        for piece in ["", *halves(call.arguments)]:
            events += self._delta(type="input_json_delta", partial_json=piece)
        with suppress(ValueError, RecursionError):
            self._blocks[-1]["input"] = json.loads(call.arguments)
        return events + self._stop()

    def error(self, failure: Failure) -> str:
        return event(self.error_body(failure))

    def finish(self, finish: Finish) -> str:
        calling = finish == "stop" and any(block["type"] == "tool_use" for block in self._blocks)
        delta = {"stop_reason": "tool_use" if calling else _REASONS[finish], "stop_sequence": None}
        usage = {"output_tokens": self.tokens.output}
        self._message |= delta
        self._message["usage"] |= usage
        return (
            self._end_text()
            + event({"type": "message_delta", "delta": delta, "usage": usage})
            + event({"type": "message_stop"})
        )

    def whole(self) -> Body:
        return self._message

    def _start(self, **block: Any) -> str:
        events = self._end_text()
        self._blocks.append(block)
        return events + self._of_block("start", content_block=block)

    def _delta(self, **delta: Any) -> str:
        return self._of_block("delta", delta=delta)

    def _stop(self) -> str:
        self._in_text = False
        return self._of_block("stop")

    def _end_text(self) -> str:
        return self._stop() if self._in_text else ""

    def _of_block(self, kind: str, **fields: Any) -> str:
        return event({"type": f"content_block_{kind}", "index": len(self._blocks) - 1, **fields})


def _blocks(content: str | list[Body]) -> list[Body]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _content(blocks: list[Body]) -> tuple[str, tuple[str, ...]]:
    texts, media = [], []
    for block in blocks:
        if block["type"] == "text":
            require(block["text"].strip(), "text content blocks must contain non-whitespace text")
            texts.append(block["text"])
        elif block["type"] in ("image", "document"):
            kind = block["source"]["media_type"]
            allowed = _IMAGES if block["type"] == "image" else ("application/pdf", "text/plain")
            require(kind in allowed, f"{kind!r} is not a media type for {block['type']}s")
            media.append(kind)
        else:
            raise Refused(f"a block of type {block['type']!r} is not valid here")
    return "\n".join(texts), tuple(media)


def _user(blocks: list[Body]) -> list[Message]:
    """Messages that follow each other are one turn on the wire, so each text begins a new one."""
    messages: list[Message] = []
    for block in blocks:
        if block["type"] == "tool_result":
            text, media = _content(_blocks(block.get("content") or []))
            failed = block.get("is_error", False)
            require(text or media or not failed, "content cannot be empty if is_error is true")
            messages.append(Message("tool", text, (), block["tool_use_id"], failed, media))
            continue
        text, media = _content([block])
        if messages and messages[-1].role == "user" and not (text and messages[-1].text):
            last = messages.pop()
            text, media = last.text + text, last.media + media
        messages.append(Message("user", text, media=media))
    return messages


def _assistant(blocks: list[Body]) -> Message:
    calls, reasoning, texts = [], "", []
    for block in blocks:
        match block["type"]:
            case "tool_use":
                require(
                    re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]),
                    f"the tool_use id {block['id']!r} should match '^[a-zA-Z0-9_-]+$'",
                )
                require(isinstance(block["input"], dict), "a tool_use input must be an object")
                calls.append(Call(block["id"], block["name"], block["input"]))
            case "thinking":
                reasoning += block["thinking"]
            case "redacted_thinking":
                require(block["data"], "a redacted_thinking block needs its data")
            case _:
                texts.append(block)
    return Message("assistant", _content(texts)[0], tuple(calls), reasoning=reasoning)


def _prefix(body: Body) -> str:
    """Digest the prompt, checking each thinking block against the part that comes before it."""
    digest = hashlib.sha256()

    def add(role: str, blocks: list[Body]) -> None:
        for block in blocks:
            meaning = {key: value for key, value in block.items() if key != "cache_control"}
            digest.update(json.dumps([role, meaning], sort_keys=True).encode())

    add("tools", body.get("tools", []))
    add("system", _blocks(body.get("system") or []))
    for index, message in enumerate(body["messages"]):
        blocks = _blocks(message["content"])
        for block in blocks:
            require(
                block["type"] != "thinking"
                or block["signature"] == _sign(digest.hexdigest(), block["thinking"]),
                f"messages.{index}: invalid signature in thinking block: it, or what precedes "
                "it, is not what it was when the block was written",
            )
        add(message["role"], blocks)
    return digest.hexdigest()


def _sign(prefix: str, thinking: str) -> str:
    return hashlib.sha256(json.dumps([prefix, thinking]).encode()).hexdigest()
