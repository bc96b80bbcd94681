# /// script
# requires-python = ">=3.11"
# dependencies = ["temporalio-openai-agents==1.1.*", "temporalio==1.38.0", "openai==3.0.0"]
# ///
"""The OpenAI Agents SDK on Temporal, on Chat Completions and with no turn limit.

It has no default for a tool's timeout, so it gets pydantic-ai's minute.
"""

import asyncio
from datetime import timedelta

from agents import Agent, OpenAIProvider, Runner, set_tracing_disabled
from harness import take_orders_on_temporal, tool_body
from temporalio import activity, workflow
from temporalio.openai_agents import OpenAIAgentsPlugin
from temporalio.openai_agents.workflow import activity_as_tool


@activity.defn
async def work(number: int) -> str:
    """Do one piece of work."""
    return await tool_body(number)


@workflow.defn(sandboxed=False)
class Conversation:
    @workflow.run
    async def run(self, prompt: str) -> None:
        tools = [activity_as_tool(work, start_to_close_timeout=timedelta(minutes=1))]
        await Runner.run(Agent("worker", model="scripted", tools=tools), prompt, max_turns=1000)


set_tracing_disabled(True)
plugin = OpenAIAgentsPlugin(model_provider=OpenAIProvider(use_responses=False))
asyncio.run(take_orders_on_temporal(Conversation, plugins=[plugin], activities=[work]))
