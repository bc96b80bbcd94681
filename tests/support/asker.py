"""A user's workflow that asks an agent. It runs in Temporal's sandbox, as theirs would."""

from datetime import timedelta

from temporalio import workflow

from perdure import AskFailed, ask_agent


@workflow.defn
class Asker:
    @workflow.run
    async def run(self, text: str, options: dict) -> str:
        seconds, times = options.pop("seconds", None), options.pop("times", 1)
        timeout = timedelta(seconds=seconds) if seconds is not None else None
        try:
            return str(await ask_agent(text * times, timeout=timeout, **options))
        except AskFailed as failure:
            return f"{failure.code}: {failure.message}"
