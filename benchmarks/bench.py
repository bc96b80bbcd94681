"""Set-up for the benchmarks that measure perdure alone."""

import asyncio
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, redirect_stdout
from pathlib import Path

from figures import table

from perdure.testing import Perdure, ScriptedModel
from perdure.testing.temporal import session_temporal

Row = tuple[str, float, str, float]
"""What was measured and its figure, then what it is set against and that one's figure."""


class Bench:
    def __init__(self, scratch: Path, temporal_address: str) -> None:
        self.scratch, self.temporal_address = scratch, temporal_address

    @asynccontextmanager
    async def project(self, **settings: object) -> AsyncIterator[Perdure]:
        """Not yet started, and with a model of its own."""
        root = Path(tempfile.mkdtemp(dir=self.scratch))
        with ScriptedModel(strict=False) as model:
            async with Perdure(root, model, self.temporal_address) as project:
                project.configure(mode="auto", **settings)
                yield project


def run(*measures: Callable[[Bench], Awaitable[list[Row]]]) -> None:
    """All of them, or those that the command line names."""
    chosen = [each for each in measures if each.__name__ in sys.argv[1:] or not sys.argv[1:]]
    rows = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        session_temporal(Path(scratch), os.environ) as address,
    ):
        try:
            for measure in chosen:
                # The project prints its processes' logs as it closes, as a test would want.
                with redirect_stdout(sys.stderr):
                    measured = asyncio.run(measure(Bench(Path(scratch), address)))
                    print(*measured, sep="\n", flush=True)
                rows += measured
        finally:
            with_ratios = [[*row, row[1] / row[3]] for row in rows]
            print(table(["measure", "figure", "against", "figure", "ratio"], with_ratios))
