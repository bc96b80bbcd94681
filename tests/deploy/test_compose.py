"""The Compose file's services as plain processes, with only addresses and paths translated."""

import asyncio
import json
import os
import re
import shutil
import subprocess
from collections import defaultdict
from urllib.parse import quote

import httpx2
import pytest

from perdure.surfaces.client import Client
from perdure.testing import call, eventually, fail
from perdure.workers.dev_server import free_ports
from perdure.workers.install import temporal_binary
from tests.support.deployment import (
    DEPLOY,
    SCRIPTS,
    alerts,
    compose_services,
    dashboard_queries,
    from_conda_forge,
    image_environment,
    run,
)
from tests.support.metrics import fetch
from tests.support.postgres import PASSWORD
from tests.support.stories import asked, idle, results, settled

TOKEN = "an-admin-token-for-compose"


class Stack:
    def __init__(self, services, root, path, postgres_port):
        self.services, self.processes = services, {}
        self._root, self._path = root, path
        self._ports = defaultdict(free_ports().__next__, {("postgres", "5432"): postgres_port})
        shutil.copytree(DEPLOY / "project", root / "project")

    def local(self, text, name):
        """What `text` means inside the container of this name, on this machine."""

        def address(found):
            owner = {"localhost": "temporal" if found[2] == "8233" else "api"}.get(found[1])
            owner = owner or (found[1] if found[1] in self.services else name)
            return f"127.0.0.1:{self._ports[owner, found[2]]}"

        text = re.sub(r"([\w.-]+):(\d{4})\b", address, text).replace("0.0.0.0", "127.0.0.1")
        text = re.sub(r"(?<=port=)\d+", lambda found: str(self._ports[name, found[0]]), text)
        return re.sub("/data|/home/temporal", str(self._root / name), text)

    def _options(self, name):
        given = image_environment() | self.services[name].get("environment", {})
        environ = {key: self.local(value, name) for key, value in given.items() if value}
        environ |= {"PATH": self._path, "HOME": str(self._root / name)}
        return {"cwd": self._root / "project", "env": environ}

    def start(self, name, *command):
        (self._root / name / "workspace").mkdir(parents=True, exist_ok=True)
        arguments = [self.local(word, name) for word in self.services[name].get("command") or ()]
        with (self._root / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                [*command, *arguments], stdout=log, stderr=log, **self._options(name)
            )

    def log(self, name):
        return (self._root / f"{name}.log").read_text()

    async def healthy(self, name):
        _, *command = [self.local(w, name) for w in self.services[name]["healthcheck"]["test"]]

        async def passes():
            if self.processes[name].poll() is not None:
                raise RuntimeError(self.log(name))
            await asyncio.to_thread(run, *command, **self._options(name))
            return True

        await eventually(passes, 120)

    async def stop(self, name):
        self.processes[name].terminate()
        grace = int(self.services[name]["stop_grace_period"].removesuffix("s"))
        return await asyncio.to_thread(self.processes[name].wait, grace)


@pytest.fixture
async def stack(tmp_path, postgres, model):
    keys = {name: model.environ[name] for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL")}
    services = await compose_services(
        POSTGRES_PASSWORD=PASSWORD, PERDURE_TOKEN=TOKEN, PERDURE_MODEL="openai:scripted", **keys
    )
    database = services["postgres"]["environment"]["POSTGRES_DB"]
    await postgres.sql(f"CREATE DATABASE {database}")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/temporal").symlink_to(await temporal_binary(os.environ))
    stack = Stack(services, tmp_path, f"{tmp_path}/bin:{SCRIPTS}:{os.defpath}", postgres.port)
    yield stack
    for name, process in stack.processes.items():
        process.kill()
        process.wait()
        print(f"--- {name} ---\n{stack.log(name)}")
    await postgres.sql(f"DROP DATABASE {database} WITH (FORCE)")


async def start_prometheus(stack, folder):
    shutil.copytree(DEPLOY / "prometheus", folder)
    config = folder / "prometheus.yml"
    config.write_text(stack.local(config.read_text(), "prometheus").replace("15s", "1s"))
    address = stack.local("prometheus:9090", "prometheus")
    program = await from_conda_forge("prometheus", ">=2")
    stack.start("prometheus", program, f"--config.file={config}", f"--web.listen-address={address}")

    async def ask(path):
        try:
            reply = await fetch(f"http://{address}/api/v1/{path}")
        except httpx2.TransportError as error:
            raise AssertionError(stack.log("prometheus")) from error
        assert reply.is_success, reply.text
        return reply.json()["data"]

    return ask


@pytest.mark.slow
@pytest.mark.timeout(400)
async def test_the_services_work_together_and_feed_the_dashboard(stack, model, tmp_path):
    ours = [name for name, service in stack.services.items() if "build" in service]
    stack.start("temporal", "temporal")
    await stack.healthy("temporal")
    for name in ours:
        stack.start(name, "perdure")
    for name in ours:
        await stack.healthy(name)
    ask = await start_prometheus(stack, tmp_path / "monitoring")

    task = {"description": "Help", "prompt": "Child", "agent": "general", "sync": True}
    writing = call("bash", command="echo kept > note")
    model.script(fail(503), call("background_task", **task), writing, fail(401), when="Lead")
    model.script(call("read_file", path="note"), "Read", when="Lead")
    model.script("Helped", when="Child")
    async with Client(stack.local("http://api:7878", "api"), TOKEN) as client:
        assert "<html" in (await fetch((await client.me()).temporal_ui_url)).text
        lead = client.conversation("lead")
        await lead.send("Lead")
        await lead.approve((await asked(lead)).call_id)
        await settled(lead)

        for query in dashboard_queries():
            path = f"query?query={quote(re.sub(r'[$]__[a-z_]+', '1m', query))}"

            async def has_data(path=path):
                return (await ask(path))["result"]

            await eventually(has_data)
        (group,) = (await ask("rules"))["groups"]
        assert {rule["name"] for rule in group["rules"] if rule["health"] == "ok"} == set(alerts())

        (note,) = tmp_path.glob("worker-*/workspace/note")
        holder = note.parents[1].name
        assert await stack.stop(holder) == 0
        await lead.retry()
        stack.start(holder, "perdure")
        await idle(lead)
        assert "kept" in (await results(lead))[-1].text

    for name in ours:
        assert await stack.stop(name) == 0
        assert all(json.loads(line)["level"] for line in stack.log(name).splitlines())
        assert PASSWORD not in stack.log(name)
