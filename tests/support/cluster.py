"""A Temporal server that stays down when a test stops it, and an operator at its command line."""

import asyncio
import json
import os
from contextlib import asynccontextmanager, suppress

from temporalio.client import Client
from temporalio.service import RPCError

from perdure.testing import eventually
from perdure.workers.dev_server import DevServer
from perdure.workers.install import temporal_binary


class Cluster:
    def __init__(self, folder):
        folder.mkdir()
        self._server = DevServer(folder)
        self.ports = self._server.choose_ports(keep_grpc=False)
        self.address = self.ports.address

    async def start(self):
        self._server.spawn(await temporal_binary(os.environ), self.ports)
        await eventually(self._answers)

    def kill(self):
        self._server.stop()

    async def _answers(self):
        with suppress(RuntimeError, RPCError):
            return await (await Client.connect(self.address)).count_workflows()
        return None


@asynccontextmanager
async def running_cluster(folder):
    cluster = Cluster(folder)
    try:
        await cluster.start()
        yield cluster
    finally:
        cluster.kill()


async def temporal_cli(address, *arguments):
    """What the command printed, as JSON."""
    process = await asyncio.create_subprocess_exec(
        await temporal_binary(os.environ),
        *(*arguments, "--address", address, "--output", "json"),
        env={"HOME": "/nonexistent", "USER": "operator"},  # Not the developer's profiles.
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    output, errors = await process.communicate()
    if process.returncode:
        raise RuntimeError(errors.decode())
    return json.loads(output) if output.startswith((b"{", b"[")) else None


class Operator:
    def __init__(self, perdure):
        self._perdure = perdure

    async def workflow(self, verb, *arguments, id="test"):
        address, name = self._perdure.environ["TEMPORAL_ADDRESS"], self._perdure.settings.name
        return await temporal_cli(address, "workflow", verb, "-w", f"{name}/{id}", *arguments)

    async def signal(self, name, body=None, id="test"):
        given = () if body is None else ("--input", json.dumps(body))
        await self.workflow("signal", "--name", name, *given, id=id)

    async def signal_with_start(self, name, body, start=None, id="test"):
        await self.workflow(
            *("signal-with-start", "--type", "perdure.Conversation"),
            *("--task-queue", f"perdure-{self._perdure.settings.name}"),
            *(() if start is None else ("--input", json.dumps(start))),
            *("--signal-name", name, "--signal-input", json.dumps(body)),
            id=id,
        )

    async def query(self, name, id="test"):
        return (await self.workflow("query", "--name", name, id=id))["queryResult"][0]

    async def details(self, id="test"):
        return (await self.query("__temporal_workflow_metadata", id))["currentDetails"]
