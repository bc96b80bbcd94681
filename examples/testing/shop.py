"""A support agent, its tools, and what is kept out of its recordings."""

import re

from perdure import Agent, ToolContext, redactor, tool

ORDERS = {"7": "shipped", "8": "lost"}


@tool(risk="read")
def find_order(order_id: str) -> str:
    """Say what became of an order."""
    return ORDERS[order_id]


@tool
def refund(context: ToolContext, order_id: str) -> str:
    """Pay the customer back."""
    with (context.workspace / "refunds.txt").open("a") as ledger:
        ledger.write(f"{order_id}\n")
    return "refunded"


@redactor
def hide_addresses(text: str) -> str:
    return re.sub(r"[\w.+-]{1,64}@[\w-]+\.[\w.-]+", "[address]", text)


support = Agent("support", instructions="Refund lost orders.", tools=[find_order, refund])
