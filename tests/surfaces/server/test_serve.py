import json
import logging
import signal
import socket

import httpx2
import pytest

from perdure.core.errors import InvalidConfig
from perdure.settings.project import Project
from perdure.surfaces.client import Client
from perdure.surfaces.server.logs import LogFormatter
from perdure.surfaces.server.ports import listen_for, listen_on
from perdure.testing import Gate, call, eventually, fail, reply

TOOLS = '''
import logging, os, pathlib
from perdure import Deferred, ToolContext, tool

@tool(risk="read")
def start(ctx: ToolContext) -> Deferred:
    """Start a job."""
    pathlib.Path("callback").write_text(ctx.callback_url)
    logging.warning("careless: %s %s", ctx.callback_url, os.environ["OPENAI_API_KEY"])
    return Deferred("job")
'''


def test_a_port_in_use_is_one_clear_message():
    with listen_on("127.0.0.1", 0) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InvalidConfig, match=f"port {port} on 127.0.0.1 is in use.*--port"):
            listen_on("127.0.0.1", port)
    with pytest.raises(InvalidConfig, match="70000 is not a port"):
        listen_on("127.0.0.1", 70000)


def test_a_project_keeps_its_port_and_moves_only_when_it_is_taken(tmp_path):
    project = Project(tmp_path, {"PERDURE_HOME": str(tmp_path)})
    project.make_state()

    def listen():
        return listen_for(project, "127.0.0.1", None, background=True)

    with listen() as first, listen() as second:
        moved = second.getsockname()
        assert moved != first.getsockname()
    with listen() as third:
        assert third.getsockname() == moved
        assert third.proto == socket.IPPROTO_TCP


def test_a_log_line_hides_secrets_and_cannot_be_forged():
    text = (
        f"sk-long-secret pdt_{'a' * 43} postgresql://me:pw@db "
        f"http://h/callbacks/c/t/{'f' * 40}\nINFO forged \x1b[2J"
    )
    record = logging.makeLogRecord({"msg": text, "levelname": "WARNING", "name": "x"})
    hidden = "[secret] [secret] postgresql://[secret]@db http://h/callbacks/c/t/[secret]"
    line = LogFormatter(["sk-long-secret"], as_json=False).format(record)
    assert line.endswith(f"WARNING x: {hidden}\n  INFO forged ")
    entry = json.loads(LogFormatter(["sk-long-secret"], as_json=True).format(record))
    assert (entry["level"], entry["message"].splitlines()[0]) == ("warning", hidden)


@pytest.mark.slow
@pytest.mark.perdure(drain_seconds=60)
async def test_sigterm_lets_a_workers_model_call_finish(perdure, model):
    gate = Gate()
    model.script(reply("half ", gate, "and half"))
    worker = await perdure.spawn_worker()
    await perdure.conversation().send("go", id="m")
    await gate.reached()
    worker.terminate()
    await eventually(lambda: "stopping" in worker.output)
    gate.open()
    assert await worker.wait() == 0
    await perdure.start_worker()
    assert (await perdure.conversation().ask("go", id="m")).text == "half and half"
    assert len(model.requests) == 1


@pytest.mark.slow
@pytest.mark.perdure(drain_seconds=600)
async def test_a_second_signal_ends_a_drain(perdure_project, model):
    gate = Gate()
    model.script(reply("never", hold=gate))
    server = await perdure_project.spawn_server()
    await perdure_project.conversation().send("go")
    await gate.reached()
    server.signal(signal.SIGINT)
    await eventually(lambda: "stopping" in server.output)
    server.signal(signal.SIGINT)
    assert await server.wait() == 130
    assert "Traceback" not in server.output


@pytest.mark.slow
async def test_serve_on_a_port_in_use_says_so_without_a_traceback(perdure):
    second = perdure.spawn("serve", "--port", perdure.url.rpartition(":")[2])
    assert await second.wait() == 2
    assert "is in use" in second.output
    assert "Traceback" not in second.output


@pytest.mark.slow
async def test_secrets_appear_in_no_history_log_event_or_error(perdure_project, model):
    perdure, key = perdure_project, "sk-test-0123456789abcdef"
    perdure.configure(
        mode="auto",
        log_format="json",
        tool_modules=["tools.py"],
        files={"tools.py": TOOLS},
        environ={"OPENAI_API_KEY": key},
    )
    model.script(call("bash", command="env"), call("start"), "started")
    model.script(fail(401, f"Incorrect API key provided: {key}"))
    server = await perdure.spawn_server()
    named = (await perdure.client.add_token("ci")).token
    async with Client(perdure.url, named) as client, httpx2.AsyncClient(trust_env=False) as http:
        conversation = client.conversation("test")
        await conversation.ask("go")
        callback = (perdure.folder / "callback").read_text()
        errors = [
            await http.get(callback),
            await http.post(f"{callback}/more"),
            await http.post(callback, json={"status": "done"}),
            await http.get(f"{perdure.url}/v1/me", headers={"authorization": f"Bearer {named}x"}),
        ]
        await http.post(callback, json={"status": "success"})

        async def failed():
            return (await conversation.status()).last_turn.error

        await eventually(failed)
        status = await conversation.status()
        routes = ("", "/events", "/messages", "/audit", "/tasks")
        pages = [await client.request("GET", f"/v1/conversations/test{r}") for r in routes]
    history = await perdure.temporal.get_workflow_handle(status.workflow_id).fetch_history()
    server.terminate()
    assert await server.wait() == 0

    assert "careless" in server.output
    places = {
        "log": server.output.encode(),
        "history": b"".join(event.SerializeToString() for event in history.events),
        "replies": b"".join(response.content for response in errors + pages),
        "prompts": b"".join(request.raw for request in model.requests),
        **{str(f): f.read_bytes() for f in perdure.settings.paths.state.rglob("*") if f.is_file()},
    }
    for secret in (key, named, perdure.token, callback.rpartition("/")[2]):
        assert [place for place, data in places.items() if secret.encode() in data] == []
