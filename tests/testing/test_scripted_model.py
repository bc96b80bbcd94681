"""The scripted model, as the vendors' own SDKs see it."""

import asyncio

import anthropic
import httpx2
import openai
import pytest

from perdure.testing import Gate, ScriptedModel, call, cut, drop, fail, reply, think

HI = [{"role": "user", "content": "hi"}]


def openai_for(model, key="key"):
    return openai.OpenAI(base_url=model.openai_url, api_key=key, max_retries=0)


def anthropic_for(model):
    return anthropic.Anthropic(base_url=model.url, api_key="key", max_retries=0)


def ask(model, text="hi", name="m"):
    body = {"model": name, "messages": [{"role": "user", "content": text}]}
    with httpx2.Client(verify=False) as http:
        return http.post(f"{model.openai_url}/chat/completions", json=body)


def answer(model, text="hi", name="m"):
    return ask(model, text, name).json()["choices"][0]["message"]["content"]


def test_the_openai_sdk_assembles_a_chat_stream(model):
    model.script(reply("one two", call("bash", command="ls"), call("grep"), usage=(10, 5, 4)))
    with openai_for(model).chat.completions.stream(
        model="m", messages=HI, stream_options={"include_usage": True}
    ) as stream:
        deltas = [event.delta for event in stream if event.type == "content.delta"]
        done = stream.get_final_completion()
    calls = done.choices[0].message.tool_calls
    assert deltas == ["", "one", " two"]
    assert [(c.id, c.function.arguments) for c in calls] == [
        ("call_1", '{"command": "ls"}'),
        ("call_2", "{}"),
    ]
    assert done.choices[0].finish_reason == "tool_calls"
    assert (done.usage.prompt_tokens, done.usage.prompt_tokens_details.cached_tokens) == (10, 4)


def test_the_openai_sdk_assembles_a_response_and_can_send_it_back(model):
    model.script([think("hm"), "one two", call("bash", command="ls")], "done")
    client = openai_for(model)
    with client.responses.stream(model="m", input=HI) as stream:
        done = stream.get_final_response()
    assert done.output_text == "one two"
    items = [item.model_dump(exclude_none=True) for item in done.output]
    result = {"type": "function_call_output", "call_id": "call_1", "output": "a.txt"}
    assert client.responses.create(model="m", input=[*HI, *items, result]).output_text == "done"
    request = model.requests[1]
    assert request.roles == ["user", "assistant", "tool"]
    assert request.messages[1].reasoning == "hm"
    assert request.messages[1].calls[0].arguments == {"command": "ls"}


def test_thinking_is_bound_to_what_came_before_it(model):
    model.script([think("hm"), "one two", call("bash", command="ls")], "done")
    client = anthropic_for(model)
    with client.messages.stream(model="m", max_tokens=9, system="A", messages=HI) as stream:
        done = stream.get_final_message()
    assert [block.type for block in done.content] == ["thinking", "text", "tool_use"]
    result = {"type": "tool_result", "tool_use_id": "call_1", "content": "a.txt"}
    blocks = [block.model_dump(exclude_none=True) for block in done.content]
    later = [*HI, {"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}]

    same = client.messages.create(model="m", max_tokens=9, system="A", messages=later)
    assert same.content[0].text == "done"
    with pytest.raises(anthropic.BadRequestError, match="signature"):
        client.messages.create(model="m", max_tokens=9, system="B", messages=later)
    model.problems.clear()


def chat_call(id="a", arguments="{}"):
    function = {"name": "f", "arguments": arguments}
    return {"role": "assistant", "tool_calls": [{"id": id, "function": function}]}


RESULT = {"role": "tool", "tool_call_id": "a", "content": ""}
USE = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
USED = {"type": "tool_result", "tool_use_id": "a"}
TEXT = {"type": "text", "text": "hi"}
FUNCTION = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}


@pytest.mark.parametrize(
    ("route", "messages", "complaint"),
    [
        ("chat/completions", [chat_call()], "no results"),
        ("chat/completions", [chat_call(), *HI, RESULT], "before the results"),
        ("chat/completions", [RESULT], "not an open call"),
        ("chat/completions", [chat_call(), RESULT, RESULT], "not an open call"),
        ("chat/completions", [chat_call(), RESULT] * 2, "must be unique"),
        ("chat/completions", [chat_call(arguments='{"a'), RESULT], "not a JSON object"),
        ("chat/completions", [chat_call(arguments='{"a": NaN}'), RESULT], "not a JSON object"),
        ("chat/completions", [chat_call(id="a" * 41)], "too long"),
        ("chat/completions", [{"role": "assistant", "content": "so"}], "may not end"),
        ("chat/completions", [{"role": "assistant"}, *HI], "empty"),
        ("chat/completions", [{"content": "who?"}], "malformed"),
        ("responses", [FUNCTION, *HI], "before the results"),
        ("responses", [{"type": "reasoning", "id": "rs_1", "summary": []}], "not be verified"),
        ("messages", [{"role": "user", "content": " "}], "non-whitespace"),
        ("messages", [{"role": "assistant", "content": [USE | {"id": "a.b"}]}], "should match"),
        (
            "messages",
            [{"role": "assistant", "content": [USE]}, {"role": "user", "content": [TEXT, USED]}],
            "before the results",
        ),
    ],
)
def test_a_prompt_that_providers_refuse_is_refused_and_fails_the_test(route, messages, complaint):
    key = "input" if route == "responses" else "messages"
    with pytest.raises(AssertionError, match=complaint), ScriptedModel() as model:
        model.script("never sent")
        body = {"model": "m", "max_tokens": 9, key: HI + messages}
        httpx2.post(f"{model.openai_url}/{route}", json=body, verify=False)
    assert model.unused == ["never sent"]


def test_running_out_of_script_fails_the_test():
    with pytest.raises(AssertionError, match=r"run out.*'more'"), ScriptedModel() as model:
        assert ask(model, "more").status_code == 400


def test_each_request_is_answered_from_the_script_that_matches_it(model):
    model.script("first")
    model.always(lambda request: request.last.text.upper())
    model.script("child", when="explore")
    model.script("fallback", model="other")
    asked = [("please explore", "m"), ("a", "other"), ("b", "m"), ("c", "m")]
    assert [answer(model, *each) for each in asked] == ["child", "fallback", "first", "C"]


def test_failures_reach_the_sdk_as_real_ones_do(model):
    model.script(
        fail(429, retry_after=7), reply("a", fail()), reply("a", drop()), reply("a", cut())
    )
    client = openai_for(model)

    def stream():
        return list(client.chat.completions.create(model="m", messages=HI, stream=True))

    with pytest.raises(openai.RateLimitError) as limited:
        stream()
    assert limited.value.response.headers["retry-after"] == "7"
    with pytest.raises(openai.APIError, match="on purpose"):
        stream()
    with pytest.raises((httpx2.RemoteProtocolError, openai.APIConnectionError)):
        stream()
    assert [chunk.choices[0].finish_reason for chunk in stream()] == [None, None]


def test_a_wrong_key_and_a_long_prompt_get_the_providers_errors(model):
    model.context_window = 10
    assert ask(model, "word " * 100).json()["error"]["code"] == "context_length_exceeded"
    model.api_key = "right"
    with pytest.raises(openai.AuthenticationError):
        openai_for(model, "wrong").chat.completions.create(model="m", messages=HI)


async def test_a_gate_holds_the_stream_and_sees_the_client_leave(model):
    first, second = Gate(), Gate()
    model.script(reply("one", first, " two", second))
    body = {"model": "m", "messages": HI, "stream": True}
    async with (
        httpx2.AsyncClient(verify=False) as http,
        http.stream("POST", f"{model.openai_url}/chat/completions", json=body) as response,
    ):
        lines = response.aiter_lines()
        while '"one"' not in await anext(lines):
            pass
        await first.reached()
        assert not second.is_reached
        first.open()
        while '" two"' not in await anext(lines):
            pass
    await second.abandoned()


def test_a_wait_that_times_out_says_what_did_happen(model):
    with pytest.raises(AssertionError, match="0 requests, not 1"):
        asyncio.run(model.received(1, timeout=0.01))


def test_a_model_for_benchmarks_keeps_times_and_no_bodies():
    with ScriptedModel(strict=False) as model:
        model.always("ok")
        assert answer(model) == "ok"
    [request] = model.requests
    assert request.raw == b""
    assert request.finished_at > request.received_at
