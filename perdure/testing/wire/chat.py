"""OpenAI's Chat Completions."""

from typing import Any

from perdure.testing.request import Body, Message, Prompt, Refused, Request
from perdure.testing.script import Failure, Finish, ToolCall
from perdure.testing.wire.format import (
    Format,
    Tokens,
    check_order,
    event,
    halves,
    media_type,
    pieces,
    read_call,
    read_tools,
    require,
)

LONGEST_CALL_ID = 40
_REASONS = {"stop": "stop", "length": "length", "refusal": "content_filter"}
_CODES = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}


class Chat(Format):
    api = "chat"

    def __init__(self, request: Request, model: str, number: int, tokens: Tokens) -> None:
        super().__init__(request, model, number, tokens)
        self._message: Body = {"role": "assistant", "content": None}
        self._reason = ""

    @staticmethod
    def read(body: Body) -> Prompt:
        require(body.get("tools") != [], "'tools' may not be an empty array")
        require(body.get("tools") or "tool_choice" not in body, "'tool_choice' needs 'tools'")
        system, messages = [], []
        for message in body["messages"]:
            if message["role"] in ("system", "developer"):
                system.append(_content(message["content"])[0])
            else:
                messages.append(_message(message))
        check_order(messages)
        tools = read_tools((tool["function"] for tool in body.get("tools", ())), "parameters")
        return Prompt("\n\n".join(system), tools, messages)

    @staticmethod
    def error_body(failure: Failure) -> Body:
        kind = "server_error" if failure.status >= 500 else "invalid_request_error"
        code = failure.code or _CODES.get(failure.status)
        if failure.status == 429:
            kind = code if code == "insufficient_quota" else "requests"
        return {"error": {"message": failure.message, "type": kind, "param": None, "code": code}}

    @staticmethod
    def overflow(tokens: int, window: int) -> Failure:
        message = (
            f"This model's maximum context length is {window} tokens. "
            f"However, your messages resulted in {tokens} tokens."
        )
        return Failure(400, message, "context_length_exceeded")

    def begin(self) -> str:
        return self._delta({"role": "assistant", "content": ""})

    def text(self, piece: str) -> str:
        self._message["content"] = (self._message["content"] or "") + piece
        return self._delta({"content": piece})

    def thinking(self, text: str) -> str:
        self._message["reasoning_content"] = self._message.get("reasoning_content", "") + text
        return "".join(self._delta({"reasoning_content": piece}) for piece in pieces(text))

    def call(self, call: ToolCall) -> str:
        calls = self._message.setdefault("tool_calls", [])
        head = {"type": "function"} | ({} if call.id is None else {"id": call.id})
        deltas = [head | {"function": {"name": call.name, "arguments": ""}}]
        deltas += [{"function": {"arguments": half}} for half in halves(call.arguments)]
        events = [self._delta({"tool_calls": [{"index": len(calls), **each}]}) for each in deltas]
        calls.append(head | {"function": {"name": call.name, "arguments": call.arguments}})
        return "".join(events)

    def error(self, failure: Failure) -> str:
        return event(self.error_body(failure))

    def finish(self, finish: Finish) -> str:
        calling = finish == "stop" and "tool_calls" in self._message
        self._reason = "tool_calls" if calling else _REASONS[finish]
        events = self._delta({}, self._reason)
        if b'"include_usage"' in self.request.raw:
            events += event(self._envelope(".chunk", [], usage=self._usage()))
        return events + "data: [DONE]\n\n"

    def whole(self) -> Body:
        choice = {"index": 0, "message": self._message, "finish_reason": self._reason}
        return self._envelope("", [choice], usage=self._usage())

    def _delta(self, delta: Body, reason: str | None = None) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return event(self._envelope(".chunk", [choice]))

    def _envelope(self, suffix: str, choices: list[Body], **more: Any) -> Body:
        return {
            "id": f"chatcmpl-{self.number}",
            "object": f"chat.completion{suffix}",
            "created": 1,
            "model": self.model,
            "choices": choices,
            **more,
        }

    def _usage(self) -> Body:
        return {
            "prompt_tokens": self.tokens.input,
            "completion_tokens": self.tokens.output,
            "total_tokens": self.tokens.input + self.tokens.output,
            "prompt_tokens_details": {"cached_tokens": self.tokens.cached},
        }


def _message(message: Body) -> Message:
    role = message["role"]
    require(role == "assistant" or message["content"] is not None, f"a {role} message is null")
    text, media = _content(message.get("content") or "")
    require(role == "user" or not media, f"a {role} message may hold only text")
    if role == "user":
        return Message("user", text, media=media)
    if role == "tool":
        return Message("tool", text, call_id=message["tool_call_id"])
    require(role == "assistant", f"{role!r} is not a role")
    require(message.get("tool_calls") != [], "'tool_calls' may not be an empty array")
    calls = tuple(
        read_call(call["id"], call["function"]["name"], call["function"]["arguments"])
        for call in message.get("tool_calls") or ()
    )
    for call in calls:
        require(len(call.id) <= LONGEST_CALL_ID, f"the call id {call.id!r} is too long")
    return Message("assistant", text, calls, reasoning=message.get("reasoning_content") or "")


def _content(content: str | list[Body]) -> tuple[str, tuple[str, ...]]:
    if isinstance(content, str):
        return content, ()
    texts, media = [], []
    for part in content:
        match part["type"]:
            case "text":
                texts.append(part["text"])
            case "image_url":
                media.append(media_type(part["image_url"]["url"]))
            case "file":
                require(part["file"].get("filename"), "a file needs a 'filename'")
                media.append(media_type(part["file"]["file_data"]))
            case other:
                raise Refused(f"{other!r} is not a type of content")
    return "\n".join(texts), tuple(media)
