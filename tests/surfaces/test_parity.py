"""One scenario through every surface, each driven as its own users drive it."""

import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx2
import pytest
from acp import RequestError

from perdure.core.errors import PerdureError
from perdure.testing import call, eventually, fail
from tests.support.hosts import http_host, spawned_editor, stdio_host
from tests.support.terminal import Shell


class Refused(Exception):
    """Holds the code."""


class Python:
    def __init__(self, perdure):
        self.client = perdure.client

    async def begin(self, text):
        conversation = self.client.conversation()
        self.id, self.turn = conversation.id, asyncio.create_task(conversation.ask(text))
        await conversation.create()

    async def decide(self, decision):
        conversation = self.client.conversation(self.id)

        async def pending():
            return (await conversation.status()).pending

        await conversation.approve((await eventually(pending))[0].call_id, decision)

    async def finish(self):
        return (await self.turn).text

    async def ask(self, text):
        await self.client.conversation(self.id).ask(text)

    async def open(self, id):
        await self.client.conversation(id).status()


class Http:
    def __init__(self, http):
        self.http, self.id = http, "over-http"

    async def request(self, path, body=None):
        method = "POST" if body else "GET"
        response = await self.http.request(method, f"/v1/conversations/{path}", json=body)
        if response.is_error:
            raise Refused(response.json()["error"]["code"])
        return response.json()

    async def stopped(self):
        async def status():
            now = await self.request(self.id)
            return now["state"] != "running" and now

        return await eventually(status)

    async def begin(self, text):
        await self.request(f"{self.id}/messages", {"text": text})

    async def decide(self, decision):
        call_id = (await self.stopped())["pending"][0]["call_id"]
        await self.request(f"{self.id}/approvals/{call_id}", {"decision": decision})

    async def finish(self):
        if error := (await self.stopped())["last_turn"]["error"]:
            raise Refused(error["code"])
        return (await self.request(f"{self.id}/messages"))["messages"][-1]["text"]

    async def ask(self, text):
        await self.begin(text)
        await self.finish()

    open = request


class Cli:
    def __init__(self, perdure):
        self.shell, self.id = Shell(perdure.folder, perdure.environ), "from-a-shell"

    async def run(self, *arguments):
        outcome = await self.shell(*arguments, "--json")
        lines = [json.loads(line) for line in outcome.out.splitlines()]
        if outcome.code in (1, 2):
            raise Refused(lines[-1].get("error", lines[-1])["code"])
        return lines

    async def begin(self, text):
        await self.run("run", "-c", self.id, text)

    async def decide(self, decision):
        assert (await self.shell({"once": "approve"}.get(decision, decision), self.id)).code == 0
        self.events = await self.run("run", "-c", self.id)

    async def finish(self):
        return self.events[-1]["text"]

    ask = begin

    async def open(self, id):
        await self.run("status", id)


class Mcp:
    def __init__(self, host):
        self.host = host

    async def call(self, tool, **arguments):
        report = await self.host(tool, **arguments)
        if "error" in report:
            raise Refused(report["error"]["code"])
        return report

    async def begin(self, text):
        assert "approve" in await self.host.tools()
        self.id = (await self.call("start", text=text))["conversation_id"]

    async def decide(self, decision):
        call_id = (await self.call("wait", conversation_id=self.id))["pending"][0]["call_id"]
        await self.call("approve", conversation_id=self.id, call_id=call_id, decision=decision)

    async def finish(self):
        return (await self.call("wait", conversation_id=self.id))["answer"]

    async def ask(self, text):
        await self.call("send", conversation_id=self.id, text=text)
        await self.finish()

    async def open(self, id):
        await self.call("status", conversation_id=id)


class Acp:
    def __init__(self, editor):
        self.editor, self.decide, self.ask = editor, editor.choose, editor.prompt
        self.open = editor.load

    async def begin(self, text):
        self.id = await self.editor.new()
        self.turn = self.editor.prompt(text)

    async def finish(self):
        await self.turn
        return self.editor.text()


@asynccontextmanager
async def surface(name, perdure):
    match name:
        case "python" | "cli":
            yield {"python": Python, "cli": Cli}[name](perdure)
        case "http":
            headers = {"authorization": f"Bearer {perdure.token}"}
            async with httpx2.AsyncClient(
                base_url=perdure.url, headers=headers, trust_env=False, timeout=60
            ) as http:
                yield Http(http)
        case "mcp-http":
            async with http_host(perdure.url, perdure.token) as host:
                yield Mcp(host)
        case "mcp-stdio":
            async with stdio_host(perdure.folder, perdure.environ) as host:
                yield Mcp(host)
        case "acp":
            async with spawned_editor(perdure.folder, perdure.environ) as editor:
                yield Acp(editor)


async def code_of(attempt):
    with pytest.raises((Refused, PerdureError, RequestError)) as raised:
        await attempt
    match error := raised.value:
        case RequestError():
            return error.data["code"]
        case PerdureError():
            return error.code
    return error.args[0]


@pytest.mark.slow
@pytest.mark.perdure(mcp_approvals=True)
@pytest.mark.parametrize("name", ["python", "http", "cli", "mcp-http", "mcp-stdio", "acp"])
async def test_one_scenario_gives_one_transcript_and_the_same_codes(perdure, model, name):
    writes = [call("write_file", path=path, content="é\n") for path in ("yes.txt", "no.txt")]
    model.script(*writes, "Wrote one.", fail(401, "Bad key"))

    async with surface(name, perdure) as user:
        await user.begin("Write <two> files ✓")
        await user.decide("once")
        await eventually((perdure.workspace / "yes.txt").exists)
        await user.decide("deny")
        assert await user.finish() == "Wrote one."
        codes = [await code_of(user.ask(text)) for text in (" ", "Again")]
        codes.append(await code_of(user.open("nobody")))

    assert codes == ["invalid_request", "model_unauthorized", "conversation_not_found"]
    transcript = await perdure.conversation(user.id).messages()
    assert [(m.role, m.text if m.role != "notice" else m.data) for m in transcript] == [
        ("user", "Write <two> files ✓"),
        ("assistant", ""),
        ("tool", "Created yes.txt."),
        ("assistant", ""),
        ("tool", "The call was not executed: denied by admin"),
        ("assistant", "Wrote one."),
        ("user", "Again"),
        ("notice", {"code": "model_unauthorized"}),
    ]


@pytest.mark.slow
def test_the_server_imports_no_protocol_until_it_is_used():
    script = (
        "import sys, perdure.surfaces.server.serve, perdure.surfaces.http.app;"
        "print([name for name in ('mcp', 'acp', 'ag_ui') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
