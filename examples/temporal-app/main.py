"""Runs the worker and one workflow: python main.py 7 "It arrived broken"."""

import asyncio
import sys

from refunds import Refund, pay_back
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.worker import Worker

from perdure import Agent, PerdurePlugin, tool


@tool(risk="read")
def find_order(order_id: str) -> str:
    """Look up what was ordered, and how it was delivered."""
    return f"Order {order_id}: one teapot. The carrier reported a crushed box."


claims = Agent("claims", instructions="Decide whether to refund an order.", tools=[find_order])


async def main(order_id: str, complaint: str) -> None:
    config = {"target_host": "localhost:7233", **ClientConfig.load_client_connect_config()}
    client = await Client.connect(**config)
    async with Worker(
        client,
        task_queue="refunds",
        workflows=[Refund],
        activities=[pay_back],
        plugins=[PerdurePlugin(agents=[claims])],
    ):
        outcome = await client.execute_workflow(
            Refund.run, args=[order_id, complaint], id=f"refund-{order_id}", task_queue="refunds"
        )
    print(outcome)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
