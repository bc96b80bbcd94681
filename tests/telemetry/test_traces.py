import subprocess
import sys
from collections import Counter

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from perdure.telemetry.traces import traces_endpoint
from perdure.testing import call, fail, reply
from tests.support.receiver import running_receiver
from tests.support.stories import asked, idle, settled


@pytest.fixture
def collector():
    with running_receiver() as receiver:
        yield receiver


@pytest.fixture
async def traced(collector, perdure_project):
    perdure_project.configure(environ={"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url})
    return perdure_project


def batches(collector):
    requests = [ExportTraceServiceRequest.FromString(post.body) for post in collector.posts]
    return [batch for request in requests for batch in request.resource_spans]


def spans_at(collector):
    return [span for b in batches(collector) for scope in b.scope_spans for span in scope.spans]


def facts(span):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.attributes}


def tree(spans, parent=b""):
    children = sorted((s for s in spans if s.parent_span_id == parent), key=started)
    return [(span.name, *tree(spans, span.span_id)) for span in children]


def started(span):
    return span.start_time_unix_nano


async def test_a_turn_and_its_subagent_are_one_trace_with_no_text(traced, collector, model):
    task = {"description": "private", "prompt": "private errand", "agent": "general"}
    delegate = call("background_task", **task, sync=True)
    model.script(fail(503, "private"), delegate, "private answer", when="private wish")
    reading = call("read_file", path="private.txt")
    model.script(reading, reply("private news", usage=(70, 7)), when="private errand")
    await traced.start(files={"private.txt": "private contents"})
    await traced.conversation().ask("private wish")
    await traced.stop()

    spans, chat = spans_at(collector), ("chat scripted",)
    child = ("invoke_agent general", chat, ("execute_tool read_file",), chat)
    assert tree(spans) == [
        ("invoke_agent default", chat, chat, ("execute_tool background_task", child), chat)
    ]
    assert len({span.trace_id for span in spans}) == 1
    assert {post.path for post in collector.posts} == {"/v1/traces"}
    assert not any(b"private" in post.body for post in collector.posts)
    (failed,) = [span for span in spans if span.status.code == span.status.STATUS_CODE_ERROR]
    assert facts(failed)["error.type"] == "transient"
    (last,) = [facts(s) for s in spans if facts(s).get("gen_ai.usage.input_tokens") == 70]
    assert last.items() >= {
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "openai"),
        ("gen_ai.request.model", "scripted"),
        ("gen_ai.agent.name", "general"),
        ("gen_ai.usage.output_tokens", 7),
        ("perdure.root.id", "test"),
    }


async def test_a_cold_worker_replays_the_run_and_repeats_no_span(traced, collector, model):
    model.script(call("list_files"), call("write_file", path="a", content="x"), "Done", "Again")
    await traced.start()
    conversation = traced.conversation()
    await conversation.send("Write")
    request = await asked(conversation)
    await traced.restart()
    await conversation.approve(request.call_id)
    await idle(conversation)
    await traced.restart()
    await conversation.ask("More")
    await traced.stop()

    spans, chat = spans_at(collector), ("chat scripted",)
    listing, writing = ("execute_tool list_files",), ("execute_tool write_file",)
    assert tree(spans) == [
        ("invoke_agent default", chat, listing, chat, writing, chat),
        ("invoke_agent default", chat),
    ]
    assert sorted(Counter(span.trace_id for span in spans).values()) == [2, 6]


@pytest.mark.slow
async def test_a_persons_message_to_a_subagent_starts_its_own_trace(traced, collector, model):
    task = {"description": "Look", "prompt": "Child", "agent": "general", "sync": True}
    model.script(call("background_task", **task), "Done", when="Lead")
    model.script("Found", "Here", when="Child")
    await traced.start()
    await traced.conversation().ask("Lead")
    (task,) = (await settled(traced.conversation())).tasks
    await traced.conversation(task.subagent_id).ask("Where?")
    await traced.stop()

    assert tree(spans_at(collector))[1:] == [("invoke_agent general", ("chat scripted",))]


@pytest.mark.slow
async def test_a_compaction_between_turns_is_a_trace_of_its_own(traced, collector, model):
    model.always("Noted")
    await traced.start()
    conversation = traced.conversation()
    for _ in range(3):
        await conversation.ask("A long story. " * 500)
    await conversation.compact()
    await idle(conversation)
    await traced.stop()

    spans = spans_at(collector)
    (summary,) = [s for s in spans if facts(s).get("perdure.request.purpose") == "compaction"]
    assert tree(spans)[3:] == [("chat scripted",)]
    assert facts(summary)["gen_ai.usage.input_tokens"] > 0


@pytest.mark.slow
async def test_a_worker_takes_the_standard_variables_and_samples_whole_traces(
    perdure, collector, model
):
    model.always("Hello")
    worker = await perdure.spawn_worker(
        OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"{collector.url}/here",
        OTEL_EXPORTER_OTLP_HEADERS="x-team=blue",
        OTEL_SERVICE_NAME="agents",
        OTEL_TRACES_SAMPLER="parentbased_traceidratio",
        OTEL_TRACES_SAMPLER_ARG="0.5",
    )
    for _ in range(24):
        await perdure.conversation().ask("Hi")
    worker.terminate()
    await worker.wait()

    sizes = Counter(span.trace_id for span in spans_at(collector))
    assert set(sizes.values()) == {2} and len(sizes) < 24
    assert (collector.posts[0].path, collector.posts[0].headers["x-team"]) == ("/here", "blue")
    assert facts(batches(collector)[0].resource)["service.name"] == "agents"


@pytest.mark.slow
def test_nothing_of_the_sdk_is_imported_while_traces_are_off(perdure_project):
    script = """
import asyncio, pathlib, sys
from perdure.settings.loading import load_settings
from perdure.workers.connection import open_temporal
from perdure.workers.runtime import open_runtime

async def main(settings):
    async with open_temporal(settings) as temporal, open_runtime(settings, temporal=temporal):
        print(any(name.startswith("opentelemetry.sdk") for name in sys.modules))

asyncio.run(main(load_settings(pathlib.Path())))
"""

    def imports(**more):
        environ = perdure_project.environ | more
        command = [sys.executable, "-c", script]
        return subprocess.check_output(command, cwd=perdure_project.folder, env=environ).strip()

    assert (imports(), imports(OTEL_TRACES_EXPORTER="otlp")) == (b"False", b"True")


BASE = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://collector.test:4318/"}


@pytest.mark.parametrize(
    ("environ", "endpoint"),
    [
        ({}, None),
        ({"OTEL_SERVICE_NAME": "x", "OTEL_EXPORTER_OTLP_ENDPOINT": ""}, None),
        (BASE, "http://collector.test:4318/v1/traces"),
        ({"OTEL_TRACES_EXPORTER": "console, OTLP"}, "http://localhost:4318/v1/traces"),
        (BASE | {"OTEL_TRACES_EXPORTER": "none"}, None),
        (BASE | {"OTEL_SDK_DISABLED": "TRUE"}, None),
    ],
)
def test_the_standard_variables_turn_traces_on_and_off(environ, endpoint):
    assert traces_endpoint(environ) == endpoint


def test_grpc_is_refused_with_a_warning(caplog):
    assert traces_endpoint(BASE | {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}) is None
    assert "http/protobuf" in caplog.text
