"""How long the console takes to open a short and a long conversation, and to notice a lost ending.

Run it with `uv run python -m benchmarks.console`. It needs Chromium on PATH.
"""

import asyncio
import os
import tempfile
from pathlib import Path
from statistics import median

from perdure.testing import Gate, ScriptedModel, reply
from perdure.testing.project import Perdure
from perdure.testing.temporal import session_temporal
from tests.support.browser import DESKTOP, Console, connected, running_chromium
from tests.support.history import fill
from tests.support.proxy import proxy_to

SIZES = (100, 10_000)
ROUNDS = 9
# Timed inside the page, so that the driver's own delays are left out.
WHEN_SHOWN = """([selector, text, hash]) => new Promise((resolve) => {
    const start = Date.now();
    const last = () => [...document.querySelectorAll(selector)].at(-1);
    const isShown = () => last()?.textContent.trim() === text;
    const check = () => (isShown() ? resolve([start, Date.now()]) : requestAnimationFrame(check));
    if (hash) location.hash = hash;
    check();
})"""


async def compare_sizes(perdure: Perdure, console: Console) -> None:
    for size in SIZES:
        await fill(perdure, f"of-{size}", messages=size)
    await console.open(None)
    times: dict[int, list[float]] = {size: [] for size in SIZES}
    for _ in range(ROUNDS):
        for size in SIZES:
            target = [".markdown", f"Answer {size // 2}", f"c=of-{size}"]
            start, end = await console.page.evaluate(WHEN_SHOWN, target)
            times[size].append(end - start)
            await console.page.evaluate(WHEN_SHOWN, ["h1", "Inbox", "inbox"])
    short, long = (median(times[size]) for size in SIZES)
    print(f"100 messages open in {short:.0f} ms, and 10,000 in {long:.0f} ms: {long / short:.2f}x")


async def lose_endings(perdure: Perdure, console: Console) -> None:
    delays = []
    async with proxy_to(perdure.url) as proxy:
        proxy.drops = lambda event: "cursor" in event
        await console.open("lossy", proxy.url)
        for _ in range(ROUNDS):
            ending = Gate()
            perdure.model.script(reply("Done.", ending))
            await console.say("Go")
            await ending.reached()
            await console.page.evaluate(WHEN_SHOWN, ["[role=status]", "running", None])
            ending.open()
            _, shown = await console.page.evaluate(WHEN_SHOWN, ["[role=status]", "idle", None])
            ended = (await perdure.conversation("lossy").log())[-1].at
            delays.append(shown - ended.timestamp() * 1000)
        await console.page.close()
    print(
        f"with no events, idle shows after {median(delays):.0f} ms, at worst {max(delays):.0f} ms"
    )


async def main(scratch: Path) -> None:
    with (
        session_temporal(scratch, os.environ) as temporal,
        ScriptedModel() as model,
        running_chromium() as address,
    ):
        async with Perdure(scratch, model, temporal) as perdure, connected(address) as browser:
            await perdure.start()
            console = Console(await browser.new_page(**DESKTOP), perdure.client)
            await compare_sizes(perdure, console)
            await lose_endings(perdure, console)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder)))
