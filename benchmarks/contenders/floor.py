"""Temporal with activities that do nothing: an eager one, then a local or a second eager one."""

import asyncio
import re
import time
from datetime import timedelta
from itertools import pairwise

from harness import VARIANT, take_orders_on_temporal
from temporalio import activity, workflow

starts: dict[str, list[float]] = {}
MINUTE = timedelta(minutes=1)


@activity.defn
async def model(key: str) -> str:
    starts.setdefault(key, []).append(time.monotonic())
    return key


@activity.defn
async def tool(key: str) -> str:
    return key


@activity.defn
async def gaps(key: str) -> list[float]:
    return [later - earlier for earlier, later in pairwise(starts.pop(key))]


@workflow.defn(sandboxed=False)
class Floor:
    @workflow.run
    async def run(self, prompt: str) -> list[float]:
        key = workflow.info().workflow_id
        run_tool = (
            workflow.execute_local_activity if VARIANT == "read" else workflow.execute_activity
        )
        await workflow.execute_activity(model, key, start_to_close_timeout=MINUTE)
        for _ in range(int(re.search(r"calls=(\d+)", prompt)[1])):
            await run_tool(tool, key, start_to_close_timeout=MINUTE)
            await workflow.execute_activity(model, key, start_to_close_timeout=MINUTE)
        return await workflow.execute_local_activity(gaps, key, start_to_close_timeout=MINUTE)


asyncio.run(take_orders_on_temporal(Floor, activities=[model, tool, gaps]))
