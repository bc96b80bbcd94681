"""Ending what a test left running, so that it costs the next test nothing."""

import asyncio
from contextlib import suppress
from pathlib import Path

from temporalio.client import Client
from temporalio.service import RPCError

from perdure.tools.jobs import Job


async def end_workflows(temporal: Client, task_queue: str) -> None:
    async def end(workflow_id: str) -> None:
        with suppress(RPCError):  # It has just closed by itself.
            await temporal.get_workflow_handle(workflow_id).terminate("the test is over")

    query = f"TaskQueue = '{task_queue}' AND ExecutionStatus = 'Running'"
    await asyncio.gather(*[end(run.id) async for run in temporal.list_workflows(query)])


async def end_jobs(home: Path) -> None:
    jobs = map(Job, home.glob("projects/*/output/*/*/"))
    await asyncio.gather(*(job.stop() for job in jobs if job.exists()))
