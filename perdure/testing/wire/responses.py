"""OpenAI's Responses, as it behaves when it stores nothing."""

from dataclasses import replace
from typing import Any

from perdure.testing.request import Body, Message, Prompt, Refused, Request
from perdure.testing.script import Failure, Finish, ToolCall
from perdure.testing.wire.chat import Chat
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

LONGEST_CALL_ID = 64
_UNFINISHED = {"length": "max_output_tokens", "refusal": "content_filter"}


class Responses(Format):
    api = "responses"

    def __init__(self, request: Request, model: str, number: int, tokens: Tokens) -> None:
        super().__init__(request, model, number, tokens)
        self._output: list[Body] = []
        self._text: str | None = None
        self._sequence = 0
        self._response: Body = {
            "id": f"resp_{number}",
            "object": "response",
            "created_at": 1,
            "model": model,
            "status": "in_progress",
            "output": self._output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
        }

    @staticmethod
    def read(body: Body) -> Prompt:
        items = body["input"]
        if isinstance(items, str):
            items = [{"role": "user", "content": items}]
        system = [body["instructions"]] if body.get("instructions") else []
        messages: list[Message] = []
        for item in items:
            if item.get("role") in ("system", "developer"):
                system.append(_content(item["content"], "input_text")[0])
                continue
            message = _item(item)
            if messages and message.role == messages[-1].role == "assistant":
                last = messages.pop()
                message = replace(
                    last,
                    text=last.text + message.text,
                    calls=last.calls + message.calls,
                    reasoning=last.reasoning + message.reasoning,
                )
            messages.append(message)
        check_order(messages)
        tools = read_tools(body.get("tools", ()), "parameters")
        return Prompt("\n\n".join(system), tools, messages)

    @staticmethod
    def error_body(failure: Failure) -> Body:
        return Chat.error_body(failure)

    @staticmethod
    def overflow(tokens: int, window: int) -> Failure:
        message = "Your input exceeds the context window of this model."
        return Failure(400, message, "context_length_exceeded")

    def begin(self) -> str:
        return self._event("created", response=self._response)

    def text(self, piece: str) -> str:
        events = ""
        if self._text is None:
            self._text = ""
            events = self._add("msg", type="message", role="assistant", content=[])
            events += self._of_item("content_part.added", content_index=0, part=_output_text(""))
        self._text += piece
        delta = self._of_item("output_text.delta", content_index=0, delta=piece, logprobs=[])
        return events + delta

    def thinking(self, text: str) -> str:
        events = self._end_text() + self._add("rs", type="reasoning", summary=[])
        part = {"type": "summary_text", "text": ""}
        events += self._of_item("reasoning_summary_part.added", summary_index=0, part=part)
        for piece in pieces(text):
            events += self._of_item("reasoning_summary_text.delta", summary_index=0, delta=piece)
        part["text"] = text
        events += self._of_item("reasoning_summary_text.done", summary_index=0, text=text)
        events += self._of_item("reasoning_summary_part.done", summary_index=0, part=part)
        return events + self._done(summary=[part], encrypted_content=_seal(self._output[-1]["id"]))

    def call(self, call: ToolCall) -> str:
        events = self._end_text() + self._add(
            "fc", type="function_call", call_id=call.id or "", name=call.name, arguments=""
        )
        for half in halves(call.arguments):
            events += self._of_item("function_call_arguments.delta", delta=half)
        events += self._of_item(
            "function_call_arguments.done", name=call.name, arguments=call.arguments
        )
        return events + self._done(arguments=call.arguments)

    def error(self, failure: Failure) -> str:
        error = self.error_body(failure)["error"]
        code = error["code"] or ("server_error" if failure.status >= 500 else "invalid_prompt")
        self._response |= {"status": "failed", "error": {"code": code, "message": failure.message}}
        return self._event("failed", response=self._response)

    def finish(self, finish: Finish) -> str:
        events = self._end_text()
        self._response["usage"] = {
            "input_tokens": self.tokens.input,
            "input_tokens_details": {"cached_tokens": self.tokens.cached, "cache_write_tokens": 0},
            "output_tokens": self.tokens.output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": self.tokens.input + self.tokens.output,
        }
        status = self._response["status"] = "completed" if finish == "stop" else "incomplete"
        if finish != "stop":
            self._response["incomplete_details"] = {"reason": _UNFINISHED[finish]}
        return events + self._event(status, response=self._response)

    def whole(self) -> Body:
        return self._response

    def _end_text(self) -> str:
        if self._text is None:
            return ""
        text, self._text = self._text, None
        return (
            self._of_item("output_text.done", content_index=0, text=text, logprobs=[])
            + self._of_item("content_part.done", content_index=0, part=_output_text(text))
            + self._done(content=[_output_text(text)])
        )

    def _add(self, prefix: str, **fields: Any) -> str:
        index = len(self._output)
        item = {"id": f"{prefix}_{self.number}_{index}", "status": "in_progress", **fields}
        self._output.append(item)
        return self._event("output_item.added", output_index=index, item=item)

    def _done(self, **fields: Any) -> str:
        item = self._output[-1]
        item.update(fields, status="completed")
        return self._event("output_item.done", output_index=len(self._output) - 1, item=item)

    def _of_item(self, kind: str, **fields: Any) -> str:
        index = len(self._output) - 1
        return self._event(kind, item_id=self._output[index]["id"], output_index=index, **fields)

    def _event(self, kind: str, **fields: Any) -> str:
        self._sequence += 1
        return event({"type": f"response.{kind}", "sequence_number": self._sequence, **fields})


def _output_text(text: str) -> Body:
    return {"type": "output_text", "text": text, "annotations": []}


def _seal(item_id: str) -> str:
    return f"sealed-{item_id}"


def _item(item: Body) -> Message:
    match item.get("type", "message"), item.get("role"):
        case "message", "user":
            text, media = _content(item["content"], "input_text")
            return Message("user", text, media=media)
        case "message", "assistant":
            return Message("assistant", _content(item["content"], "output_text")[0])
        case "function_call", _:
            call = read_call(item["call_id"], item["name"], item["arguments"])
            require(len(call.id) <= LONGEST_CALL_ID, f"the call id {call.id!r} is too long")
            require(item.get("id", "fc").startswith("fc"), "a call's item id must begin with 'fc'")
            return Message("assistant", calls=(call,))
        case "function_call_output", _:
            text, media = _content(item["output"], "input_text")
            return Message("tool", text, call_id=item["call_id"], media=media)
        case "reasoning", _:
            sealed = item.get("encrypted_content") or ""
            require(
                sealed == _seal(item["id"]) if "id" in item else sealed.startswith(_seal("rs_")),
                f"the encrypted content of item {item.get('id')!r} could not be verified",
            )
            return Message("assistant", reasoning="".join(p["text"] for p in item["summary"]))
        case kind, role:
            raise Refused(f"an item of type {kind!r} and role {role!r} is not valid input")


def _content(content: str | list[Body], text_type: str) -> tuple[str, tuple[str, ...]]:
    if isinstance(content, str):
        return content, ()
    texts, media = [], []
    for part in content:
        if part["type"] == "input_image":
            media.append(media_type(part["image_url"]))
        elif part["type"] == "input_file":
            require(part.get("filename"), "a file needs a 'filename'")
            media.append(media_type(part["file_data"]))
        else:
            require(part["type"] == text_type, f"{part['type']!r} is not valid here")
            texts.append(part["text"])
    return "\n".join(texts), tuple(media)
