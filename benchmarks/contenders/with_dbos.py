# /// script
# requires-python = ">=3.11"
# dependencies = ["dbos==3.9.*", "openai==3.76.1"]
# ///
"""A plain agent loop as a DBOS workflow, in process on SQLite."""

import asyncio
import json

from dbos import DBOS, SetWorkflowID
from harness import SCRATCH, take_orders, tool_body
from openai import AsyncOpenAI

PARAMETERS = {"type": "object", "properties": {"number": {"type": "integer"}}}
WORK = {"type": "function", "function": {"name": "work", "parameters": PARAMETERS}}
openai = AsyncOpenAI()


@DBOS.step()
async def respond(transcript: list[dict]) -> dict:
    answer = await openai.chat.completions.create(
        model="scripted", messages=transcript, tools=[WORK]
    )
    return answer.choices[0].message.to_dict(exclude_none=True)


@DBOS.step()
async def work(call: dict) -> dict:
    output = await tool_body(json.loads(call["function"]["arguments"])["number"])
    return {"role": "tool", "tool_call_id": call["id"], "content": output}


@DBOS.workflow()
async def converse(prompt: str) -> None:
    transcript = [{"role": "user", "content": prompt}]
    while True:
        transcript.append(reply := await respond(transcript))
        if "tool_calls" not in reply:
            return
        transcript += [await work(call) for call in reply["tool_calls"]]


async def turn(conversation: str, prompt: str | None) -> None:
    if prompt is not None:  # DBOS recovers open workflows when it launches.
        with SetWorkflowID(conversation):
            await converse(prompt)


async def main() -> None:
    url = f"sqlite:///{SCRATCH}/dbos.db"
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()
    await take_orders(turn)


asyncio.run(main())
