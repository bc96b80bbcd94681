"""How soon things take effect, through a real `perdure serve`. Figures are medians.

uv run python benchmarks/latency.py [interrupt] [resume] [wake] [delta] [listing] [mcp]
"""

import asyncio
import subprocess
import sys
import time
from contextlib import aclosing
from datetime import timedelta
from pathlib import Path
from statistics import median

from bench import Bench, Row, run
from temporalio import activity, workflow
from temporalio.worker import Worker

from perdure.surfaces.client import Conversation
from perdure.testing import Gate, Perdure, call, eventually, reply

REPEATS = 15
HOLD = "echo > started; until [ -e go ]; do sleep 0.005; done"


async def next_event(conversation: Conversation, kind: str, after: int) -> float:
    async with aclosing(conversation.events(after)) as events:
        while (await anext(events)).type != kind:
            pass
    return time.monotonic()


async def command_started(project: Perdure) -> None:
    await eventually((project.workspace / "started").exists)
    (project.workspace / "started").unlink()


async def interrupt(bench: Bench) -> list[Row]:
    async def time_it(conversation: Conversation) -> float:
        cursor = (await conversation.status()).cursor
        started = time.monotonic()
        await conversation.interrupt()
        return 1000 * (await next_event(conversation, "interrupted", cursor) - started)

    async with bench.project() as project:
        await project.spawn_server()
        conversation, in_stream, in_command = project.conversation(), [], []
        for _ in range(REPEATS):
            project.model.script(reply("Hel", gate := Gate()), call("bash", command=HOLD))
            await conversation.send("Stream")
            await gate.reached()
            in_stream.append(await time_it(conversation))
            await conversation.send("Run")
            await command_started(project)
            in_command.append(await time_it(conversation))
    return [
        ("ms to interrupt a stream", median(in_stream), "target", 500),
        ("ms to interrupt a command", median(in_command), "target", 500),
    ]


async def resume(bench: Bench) -> list[Row]:
    """The new worker is ready before the old one dies, so none of the wait hides in its start."""
    async with bench.project() as project:
        await project.start(worker=False)
        worker, times = await project.spawn_worker(), []
        for _ in range(3):
            project.model.script(reply("Hel", gate := Gate()), "Hello")
            asking = asyncio.create_task(project.conversation().ask("Hi"))
            await gate.reached()
            doomed, worker = worker, await project.spawn_worker()
            doomed.kill()
            killed_at = time.monotonic()
            await asking
            times.append(project.model.requests[-1].received_at - killed_at)
    return [("s from kill -9 to a ready worker's request", median(times), "target", 5)]


@workflow.defn(sandboxed=False)
class Woken:
    signals = 0

    @workflow.signal
    def wake(self) -> None:
        self.signals += 1

    @workflow.run
    async def run(self) -> None:
        for seen in range(REPEATS):
            await workflow.wait_condition(lambda seen=seen: self.signals > seen)
            await workflow.execute_activity("note", start_to_close_timeout=timedelta(minutes=1))


async def wake(bench: Bench) -> list[Row]:
    """From a task's end to the parent's request, beside a bare signal that starts an activity."""
    noted: asyncio.Queue[float] = asyncio.Queue()

    @activity.defn
    async def note() -> None:
        noted.put_nowait(time.monotonic())

    async with (
        bench.project() as project,
        Worker(project.temporal, task_queue="floor", workflows=[Woken], activities=[note]),
    ):
        await project.spawn_server()
        floor = await project.temporal.start_workflow(Woken.run, id="floor", task_queue="floor")
        model, lead = project.model, project.conversation()
        times: dict[str, list[float]] = {"floor": [], "external": [], "subagent": []}

        async def woken_after(ending) -> float:
            cursor = (await lead.status()).cursor
            started = time.monotonic()
            await ending()
            await next_event(lead, "turn_end", cursor)
            return 1000 * (model.requests[-1].received_at - started)

        async def let_through() -> None:
            gate.open()

        delegate = call("background_task", description="Help", prompt="Help", agent="general")
        for number in range(REPEATS):
            model.script(delegate, "Started", "Heard", "Heard", when="Lead")
            model.script(reply("Done", hold=(gate := Gate())), when="Help")
            await lead.ask("Lead")
            await gate.reached()
            await asyncio.sleep(0.1)  # Each is measured from rest.
            times["subagent"].append(await woken_after(let_through))
            await asyncio.sleep(0.1)
            times["external"].append(await woken_after(lambda n=number: lead.complete(f"job-{n}")))
            await asyncio.sleep(0.1)
            started = time.monotonic()
            await floor.signal(Woken.wake)
            times["floor"].append(1000 * (await noted.get() - started))
    against = ("a bare signal", median(times["floor"]))
    return [
        ("ms from an HTTP completion to the request", median(times["external"]), *against),
        ("ms from a subagent's last reply to the request", median(times["subagent"]), *against),
    ]


async def delta(bench: Bench) -> list[Row]:
    async def time_deltas(project: Perdure) -> float:
        gates, times, heard = [Gate() for _ in range(100)], [], ""
        project.model.script(reply(*(part for gate in gates for part in (gate, "word "))))
        conversation = project.conversation(None)
        await conversation.send("Talk")
        async with aclosing(conversation.events()) as events:
            for number, gate in enumerate(gates, 1):
                await gate.reached()
                sent = time.monotonic()
                gate.open()
                while heard.count("word") < number:
                    if (event := await anext(events)).type == "assistant_delta":
                        heard += event.text
                times.append(1000 * (time.monotonic() - sent))
        await next_event(conversation, "turn_end", after=0)
        return median(times)

    async with bench.project() as project:
        server = await project.spawn_server()
        together = await time_deltas(project)
        server.kill()
        await project.spawn_server(worker=False)
        await project.spawn_worker()
        apart = await time_deltas(project)
    return [
        ("ms from the model to a client, for a delta", together, "target", 20),
        ("the same, with worker and API apart", apart, "target", 20),
    ]


async def listing(bench: Bench) -> list[Row]:
    async with bench.project() as project:
        await project.spawn_server()
        for _ in range(20):
            await project.conversation(None).create()
        environ = {name: value for name, value in project.environ.items() if name != "PERDURE_URL"}

        def time_it(*command: str | Path) -> float:
            started = time.monotonic()
            subprocess.run(
                command, cwd=project.folder, env=environ, check=True, capture_output=True
            )
            return 1000 * (time.monotonic() - started)

        perdure = Path(sys.executable).with_name("perdure")
        pairs = [(time_it(perdure, "ls"), time_it(sys.executable, "-c", "pass")) for _ in range(30)]
    ls, bare = map(median, zip(*pairs, strict=True))
    return [("ms for `perdure ls`", ls, "`python -c pass`", bare)]


MCP_SERVER = """
from mcp.server import MCPServer
server = MCPServer("echo")

@server.tool()
def ping() -> str:
    return "pong"

server.run()
"""


async def mcp(bench: Bench) -> list[Row]:
    """Were a server started for each call, an iteration would take as long as the first did."""
    servers = {"echo": {"command": [sys.executable, "echo.py"]}}
    async with bench.project(mcp=servers, files={"echo.py": MCP_SERVER}) as project:
        await project.spawn_server()
        project.model.script(*[call("echo__ping")] * REPEATS, "Done")
        started = time.monotonic()
        await project.conversation().ask("Ping")
        requests = project.model.requests
        assert [m.status for m in await project.conversation().messages() if m.role == "tool"][
            -1
        ] == "ok"
    each = (requests[-1].received_at - requests[0].received_at) / REPEATS
    connecting = requests[0].received_at - started
    return [("ms an iteration with an MCP call", 1000 * each, "connecting", 1000 * connecting)]


if __name__ == "__main__":
    run(interrupt, resume, wake, delta, listing, mcp)
