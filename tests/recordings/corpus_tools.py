"""One tool for each way in which the workflow can run a call."""

import asyncio

from perdure import Deferred, tool


@tool(risk="read")
async def peek() -> str:
    """Ends within a local activity."""
    return "seen"


@tool(risk="read")
async def stare() -> str:
    """Outlasts a local activity."""
    await asyncio.sleep(0.5)
    return "seen at last"


@tool
async def act() -> str:
    """Has an effect."""
    return "done"


@tool
async def hang() -> str:
    """Never ends."""
    await asyncio.Event().wait()


@tool
async def outsource() -> Deferred:
    """Ends elsewhere."""
    return Deferred("outside work")
