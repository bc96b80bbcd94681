"""The call activity. It only waits: the batch itself belongs to the worker.

So a batch is not lost with the attempt that began it. When that attempt was a local activity
that took too long, or timed out while Temporal was away, the next one on this worker joins it.
"""

import asyncio

from temporalio import activity

from perdure.activities.batch import BatchRun
from perdure.activities.failures import HandedOver
from perdure.activities.liveness import running
from perdure.activities.runtime import Runtime
from perdure.core.control import Batch, Progress

# A local activity holds the workflow task, and with it every signal.
_LOCAL_SECONDS = 0.2


class ToolCalls:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._running: dict[tuple[str, ...], tuple[BatchRun, asyncio.Task[Progress]]] = {}

    async def run(self, batch: Batch) -> Progress:
        # The last id, because a run that resumes a batch lacks the calls that have finished.
        key = (batch.conversation.uid, batch.call_ids[-1])
        joined = key in self._running
        run, work = self._running.get(key) or self._begin(key, batch)
        if activity.info().is_local:
            await asyncio.wait([work], timeout=_LOCAL_SECONDS)
            if not work.done():
                return Progress("slow")
        else:
            await self._wait(run, work)
        progress = work.result()
        # What a batch begun earlier says it waits for may have come since.
        return await self.run(batch) if joined and progress.state != "done" else progress

    def _begin(self, key: tuple[str, ...], batch: Batch) -> tuple[BatchRun, asyncio.Task[Progress]]:
        run = BatchRun(self._runtime, batch)

        async def advance() -> Progress:
            try:
                return await run.advance()
            finally:
                del self._running[key]

        work = asyncio.create_task(advance())
        work.add_done_callback(lambda done: done.cancelled() or done.exception())
        self._running[key] = run, work
        return run, work

    async def _wait(self, run: BatchRun, work: asyncio.Task[Progress]) -> None:
        with running(activity.wait_for_worker_shutdown()) as stopping:
            await asyncio.wait([work, stopping], return_when=asyncio.FIRST_COMPLETED)
        while not work.done():
            if run.can_be_handed_over:
                work.cancel()
                raise HandedOver
            await asyncio.wait([work], timeout=0.1)

    def abandon(self) -> list[asyncio.Task[Progress]]:
        unfinished = [work for _, work in self._running.values()]
        for work in unfinished:
            work.cancel()
        return unfinished
