"""perdure as `perdure serve` runs it, with a client that streams each turn over HTTP."""

import asyncio
import os

from harness import NAME, SCRATCH, VARIANT, take_orders, tool_body

from perdure import Agent, connect, tool
from perdure.agents.catalog import Catalog
from perdure.settings.loading import load_settings
from perdure.surfaces.server.running import running_server


@tool(risk="read" if VARIANT == "read" else "external")
async def work(number: int) -> str:
    """Do one piece of work."""
    return await tool_body(number)


async def main() -> None:
    environ = os.environ | {"PERDURE_HOME": str(SCRATCH)}
    settings = load_settings(SCRATCH, environ, mode="auto", project=NAME)
    catalog = Catalog.load(settings, agents=[Agent("worker", tools=[work])])
    async with (
        running_server(settings, catalog=catalog) as server,
        connect(server.url, token=server.token) as client,
    ):

        async def turn(conversation: str, prompt: str | None) -> None:
            if prompt is not None:  # The worker picks up an open turn by itself.
                await client.conversation(conversation, agent="worker").ask(prompt)

        await take_orders(turn)


asyncio.run(main())
