# /// script
# requires-python = ">=3.11"
# dependencies = ["langgraph==1.3.*", "langgraph-checkpoint-sqlite", "langchain-openai"]
# ///
"""LangGraph in process, checkpointing each step to SQLite. The variant uses its delta channel."""

import asyncio
from typing import Annotated, TypedDict

from harness import SCRATCH, VARIANT, take_orders, tool_body
from langchain_openai import ChatOpenAI
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, tools_condition


async def work(number: int) -> str:
    """Do one piece of work."""
    return await tool_body(number)


def fold(messages: list, updates: list[list]) -> list:
    return add_messages(messages, [message for update in updates for message in update])


class Deltas(TypedDict):
    messages: Annotated[list, DeltaChannel(fold)]


model = ChatOpenAI(model="scripted", use_responses_api=False).bind_tools([work])


async def respond(state):
    return {"messages": [await model.ainvoke(state["messages"])]}


async def main() -> None:
    plan = StateGraph(Deltas if VARIANT else MessagesState)
    plan.add_node(respond).add_node("tools", ToolNode([work]))
    plan.add_edge(START, "respond").add_edge("tools", "respond")
    plan.add_conditional_edges("respond", tools_condition)
    async with AsyncSqliteSaver.from_conn_string(str(SCRATCH / "checkpoints.db")) as saver:
        graph = plan.compile(checkpointer=saver)

        async def turn(conversation: str, prompt: str | None) -> None:
            options = {"configurable": {"thread_id": conversation}, "recursion_limit": 2000}
            opening = {"messages": [("user", prompt)]} if prompt else None
            await graph.ainvoke(opening, options, durability="sync")

        await take_orders(turn)


asyncio.run(main())
