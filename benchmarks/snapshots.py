"""Export, import and fork at two sizes, and how quickly a bad pack is refused.

Run it with `uv run python benchmarks/snapshots.py`. Times are medians of this process's CPU
seconds, which cover client and server. The two sizes take turns.
"""

import asyncio
import json
import os
import tarfile
import tempfile
import time
import tracemalloc
import zlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from statistics import median

from perdure.core.errors import InvalidMobpack
from perdure.packs.pack import read_pack
from perdure.surfaces.server.collector import quieten_collector
from perdure.testing import ScriptedModel
from perdure.testing.project import Perdure
from perdure.testing.temporal import session_temporal

SIZES = (1_000, 10_000)
ROUNDS = 7


def snapshot_of(size: int) -> bytes:
    """Turns of four messages: a question, a call, its result of 1 KB, and an answer."""
    messages = []
    for turn in range(1, size // 4 + 1):
        call = {"call_id": f"call_{turn}", "name": "read_file"}
        for message in (
            {"role": "user", "text": "What is in the file?", "id": f"m{turn}"},
            {"role": "assistant", "text": "", "calls": [call | {"arguments": {"path": "a"}}]},
            {"role": "tool", "text": "word " * 200, "status": "ok", **call},
            {"role": "assistant", "text": "Words. " * 30},
        ):
            position = len(messages) + 1
            messages.append({"id": f"#{position}", "position": position, "turn": turn, **message})
    agent = {"name": "default", "model": "openai:scripted"}
    head = {"schema_version": 1, "id": f"of-{size}", "agent": agent, "usage": {}}
    return json.dumps(head | {"messages": messages}).encode()


Action = Callable[[], Awaitable[object]]


async def actions(project: Perdure, size: int) -> dict[str, Action]:
    client = project.client
    conversation = project.conversation((await client.import_snapshot(snapshot_of(size))).id)
    exported = await conversation.snapshot()
    return {
        "export": conversation.snapshot,
        "import": lambda: client.import_snapshot(exported),
        "fork": conversation.fork,
    }


async def seconds(action: Action) -> float:
    start = time.process_time()
    await action()
    return time.process_time() - start


async def compare_sizes(root: Path, model: ScriptedModel, address: str) -> None:
    async with Perdure(root, model, address) as project:
        await project.start(worker=False)
        quieten_collector()  # As a real server does.
        both = [await actions(project, size) for size in SIZES]
        for name in both[0]:
            pairs = [[await seconds(each[name]) for each in both] for _ in range(ROUNDS)]
            small, large = map(median, zip(*pairs, strict=True))
            ratio = large / small * SIZES[0] / SIZES[1]
            print(
                f"{name:<7}{small:6.2f} s at {SIZES[0]:,} messages, {large:6.2f} s at "
                f"{SIZES[1]:,}: {ratio:.2f} times the cost per message"
            )


def refuse_bombs() -> None:
    huge, folder = tarfile.TarInfo("huge"), tarfile.TarInfo("folder")
    huge.size, folder.type = 10 * 2**30, tarfile.DIRTYPE
    for name, head, piece, times in (
        ("10 GB", huge.tobuf(tarfile.GNU_FORMAT), bytes(2**20), 10 * 1024),
        ("a million entries", b"", folder.tobuf() * 1000, 1000),
    ):
        stream = zlib.compressobj(wbits=31)
        bomb = stream.compress(head) + stream.flush(zlib.Z_FULL_FLUSH)
        bomb += (stream.compress(piece) + stream.flush(zlib.Z_FULL_FLUSH)) * times
        start = time.process_time()
        refuse(bomb)
        seconds = time.process_time() - start
        tracemalloc.start()
        refuse(bomb)
        peak = tracemalloc.get_traced_memory()[1] + len(bomb)
        tracemalloc.stop()
        print(f"a pack of {name} is refused in {seconds:.2f} s and {peak / 1e6:.0f} MB")


def refuse(bomb: bytes) -> None:
    with suppress(InvalidMobpack):
        read_pack(bomb, safe=True)
        raise SystemExit("a bomb was accepted")


if __name__ == "__main__":
    refuse_bombs()
    with (
        tempfile.TemporaryDirectory() as scratch,
        session_temporal(Path(scratch), os.environ) as temporal,
        ScriptedModel() as scripted,
    ):
        asyncio.run(compare_sizes(Path(scratch), scripted, temporal))
