"""How long a recording takes to replay, beside how long it took to run.

The model answers at once, so this is the hardest case: a real one adds seconds to each iteration
of the run and nothing to the replay.
"""

import asyncio
import os
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from perdure.replay.recording import parse_recording
from perdure.replay.replayer import Replayer
from perdure.testing import Perdure, ScriptedModel, call
from perdure.testing.temporal import session_temporal

ITERATIONS = 100
ROUNDS = 7
CALLS = {
    "read_file": call("read_file", path="notes.txt"),
    "bash": call("bash", command="cat notes.txt"),
}


async def measure(perdure: Perdure, tool: str) -> None:
    """Runs and replays take turns, so that a change in the machine's speed falls on both."""
    replayer = Replayer(perdure.settings, perdure.service.runtime.catalog)
    runs, replays = [], []
    for number in range(ROUNDS):
        perdure.model.script(*[CALLS[tool]] * (ITERATIONS - 1), "Done.")
        began = time.perf_counter()
        await perdure.conversation(f"{tool}-{number}").ask("Go")
        runs.append(time.perf_counter() - began)
        data = await perdure.record(f"{tool}-{number}")
        began = time.perf_counter()
        outcome = await replayer.replay(parse_recording(data, tool))
        replays.append(time.perf_counter() - began)
        assert outcome.divergence is None, outcome.divergence
    ran, replayed = statistics.median(runs), statistics.median(replays)
    print(
        f"{ITERATIONS} iterations of {tool}: ran in {ran:.2f} s, replayed in {replayed:.2f} s, "
        f"ratio {replayed / ran:.3f}; the file is {len(data) / 1e6:.1f} MB"
    )


async def main(root: Path, address: str) -> None:
    with ScriptedModel(strict=False) as model:
        async with Perdure(root, model, address) as perdure:
            await perdure.start(mode="auto", files={"notes.txt": "four kilobytes.\n" * 256})
            model.script("Warm.")
            await perdure.conversation("warm-up").ask("Hello")
            for tool in CALLS:
                await measure(perdure, tool)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, session_temporal(Path(scratch), os.environ) as address:
        asyncio.run(main(Path(scratch), address))
