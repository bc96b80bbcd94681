"""The call activity. It only waits, for a batch that it begins or joins."""

import asyncio
from weakref import WeakKeyDictionary

from temporalio import activity

from perdure.activities.batch import BatchRun
from perdure.activities.failures import HandedOver
from perdure.activities.liveness import running
from perdure.activities.ongoing import Ongoing
from perdure.activities.runtime import Runtime
from perdure.core.control import Batch, Progress

# A local activity holds the workflow task, and with it every signal.
_LOCAL_SECONDS = 0.2


class ToolCalls:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.ongoing = Ongoing[Progress]()
        self._runs: WeakKeyDictionary[asyncio.Task[Progress], BatchRun] = WeakKeyDictionary()

    async def run(self, batch: Batch) -> Progress:
        # The last id, because a run that resumes a batch lacks the calls that have finished.
        key = (batch.conversation.uid, batch.call_ids[-1])
        joined = self.ongoing.find(key)
        work = joined or self._begin(key, batch)
        if activity.info().is_local:
            await asyncio.wait([work], timeout=_LOCAL_SECONDS)
            if not work.done():
                return Progress("slow")
        else:
            await self._wait(self._runs[work], work)
        progress = work.result()
        # What a batch begun earlier says it waits for may have come since.
        return await self.run(batch) if joined and progress.state != "done" else progress

    def _begin(self, key: tuple[str, str], batch: Batch) -> asyncio.Task[Progress]:
        run = BatchRun(self._runtime, batch)
        work = self.ongoing.begin(key, run.advance())
        self._runs[work] = run
        return work

    async def _wait(self, run: BatchRun, work: asyncio.Task[Progress]) -> None:
        with running(activity.wait_for_worker_shutdown()) as stopping:
            await asyncio.wait([work, stopping], return_when=asyncio.FIRST_COMPLETED)
        while not work.done():
            if run.can_be_handed_over:
                work.cancel()
                raise HandedOver
            await asyncio.wait([work], timeout=0.1)
