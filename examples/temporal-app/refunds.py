"""An ordinary Temporal workflow that asks an agent for a verdict, then acts on it itself."""

from datetime import timedelta

from pydantic import BaseModel
from temporalio import activity, workflow

from perdure import AskFailed, ask_agent


class Verdict(BaseModel):
    refund: bool
    reason: str


@activity.defn
async def pay_back(order_id: str) -> str:
    return f"refunded order {order_id}"


@workflow.defn
class Refund:
    @workflow.run
    async def run(self, order_id: str, complaint: str) -> str:
        try:
            answer = await ask_agent(
                f"Order {order_id}: {complaint}",
                agent="claims",
                output=Verdict,
                id=f"refund-{order_id}",  # One verdict for an order, however often this runs.
                timeout=timedelta(days=3),  # The agent may have to ask a person.
            )
        except AskFailed as failure:
            return f"needs a person ({failure.code})"
        if not answer.output.refund:
            return f"declined: {answer.output.reason}"
        return await workflow.execute_activity(
            pay_back, order_id, start_to_close_timeout=timedelta(seconds=30)
        )
