"""The project that the files in this folder were made in."""

from datetime import timedelta

from perdure import Agent, Deferred, tool


@tool(risk="read")
def find_order(order_id: str) -> str:
    """Look an order up."""
    return f"Order {order_id} was lost in the post."


@tool(risk="read")
def trace_parcel() -> Deferred:
    """Ask the carrier where a parcel is."""
    return Deferred("Trace the parcel", deadline=timedelta(days=3650))


@tool
def refund(order_id: str) -> str:
    """Refund an order."""
    return f"Refunded {order_id}."


clerk = Agent("clerk", description="Looks orders up", tools=[find_order])
support = Agent(
    "support", instructions="Help with orders.", tools=[trace_parcel, refund, "background_task"]
)
