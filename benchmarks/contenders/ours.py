"""perdure as `perdure serve` runs it. A client in a second process streams each turn over HTTP."""

import asyncio
import os
import sys

from harness import NAME, SCRATCH, VARIANT, take_orders, tool_body

from perdure import Agent, connect, tool


@tool(risk="read" if VARIANT == "read" else "external")
async def work(number: int) -> str:
    """Do one piece of work."""
    return await tool_body(number)


async def serve() -> None:
    from perdure.agents.catalog import Catalog
    from perdure.settings.loading import load_settings
    from perdure.surfaces.server import collector
    from perdure.surfaces.server.running import running_server

    environ = os.environ | {"PERDURE_HOME": str(SCRATCH)}
    settings = load_settings(SCRATCH, environ, mode="auto", project=NAME)
    catalog = Catalog.load(settings, agents=[Agent("worker", tools=[work])])
    async with running_server(settings, catalog=catalog) as server:
        collector.quieten_collector()
        address = {"PERDURE_URL": server.url, "PERDURE_TOKEN": server.token}
        client = await asyncio.create_subprocess_exec(
            sys.executable, __file__, env=environ | address
        )
        await client.wait()


async def drive() -> None:
    async with connect() as client:

        async def turn(conversation: str, prompt: str | None) -> None:
            if prompt is not None:  # The worker picks up an open turn by itself.
                await client.conversation(conversation, agent="worker").ask(prompt)

        await take_orders(turn)


asyncio.run(drive() if "PERDURE_URL" in os.environ else serve())
