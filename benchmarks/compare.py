"""perdure, Temporal's floor and four other runtimes on the same work, on the same server.

    uv run python benchmarks/compare.py [--no-peers] [--only short,long,many,crash] [--chart FILE]

An iteration is one request to a model that answers at once, and one tool call that returns 4 KB.
Its time is the gap between the end of a reply and the next request. perdure streams each reply,
and a client follows it; the peers do not stream, which is their default and is cheaper.
"""

import argparse
import asyncio
import json
import os
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median

from arena import Contender, Referee, environment, history_bytes, new_conversation
from figures import table
from temporalio.client import Client
from temporalio.service import RPCError

from perdure.testing import ScriptedModel, eventually
from perdure.testing.temporal import session_temporal

READ, EFFECT = "perdure, read tool", "perdure, side effect"
READ_FLOOR, EFFECT_FLOOR = "floor, eager + local", "floor, eager + eager"
CONTENDERS = [
    Contender(READ_FLOOR, "floor.py", "read"),
    Contender(READ, "ours.py", "read"),
    Contender(EFFECT_FLOOR, "floor.py"),
    Contender(EFFECT, "ours.py"),
    Contender("pydantic-ai", "with_pydantic_ai.py"),
    Contender("pydantic-ai, continue-as-new", "with_pydantic_ai.py", "renew"),
    Contender("OpenAI Agents", "with_openai_agents.py"),
    Contender("LangGraph", "with_langgraph.py", on_temporal=False),
    Contender("LangGraph, delta channel", "with_langgraph.py", "delta", on_temporal=False),
    Contender("DBOS", "with_dbos.py", on_temporal=False),
]
COLUMNS = {
    "short": "ms, 10-iteration turn",
    "at_10": "ms at 10",
    "at_200": "ms at 200",
    "history": "KB of history at 100",
    "many": "iterations/s, 50 at once",
    "resume": "s to resume",
    "effects": "times the effect ran",
}
ROUNDS, SLOW_ROUNDS = 12, 3
LONG_TURN_SECONDS = 75


class Comparison:
    def __init__(self, contenders: list[Contender], referee: Referee, temporal: Client) -> None:
        self.contenders, self.referee, self.temporal = contenders, referee, temporal
        self.figures: dict[str, dict[str, float | str]] = {each.name: {} for each in contenders}

    async def gaps_ms(self, contender: Contender, conversation: str, calls: int) -> list[float]:
        report = await contender.turn(conversation, calls)
        if "error" in report and calls <= 10:
            raise RuntimeError(f"{contender.name}: {report['error']}")
        gaps = report["result"] if contender.is_floor else self.referee.gaps(conversation)
        return [1000 * gap for gap in gaps]

    async def short(self) -> None:
        """In rounds, so that whatever else the machine does falls on all alike."""
        gaps = defaultdict(list)
        for _ in range(ROUNDS):
            for each in self.contenders:
                gaps[each.name] += await self.gaps_ms(each, new_conversation(), 10)
        for name, measured in gaps.items():
            self.figures[name]["short"] = median(measured)

    async def long(self) -> None:
        """The peers on Temporal take a minute over it, and are far behind, so they run once."""
        measured = defaultdict(list)
        for number in range(SLOW_ROUNDS):
            for each in self.contenders:
                if number == 0 or not (each.is_peer and each.on_temporal):
                    measured[each.name].append(await self._long_turn(each))
        for name, turns in measured.items():
            figures = self.figures[name]
            figures["at_10"] = median(gap for gaps in turns for gap in gaps[5:15])
            late = [gap for gaps in turns for gap in gaps[195:205]]
            figures["at_200"] = median(late) if late else f"stopped at {len(turns[0])}"

    async def _long_turn(self, contender: Contender) -> list[float]:
        conversation = new_conversation()
        workflow_id = contender.workflow_id(conversation)

        async def weigh() -> None:
            size = await history_bytes(self.temporal, workflow_id)
            self.figures[contender.name]["history"] = size / 1000

        if contender.on_temporal:
            self.referee.at_request[conversation, 100] = weigh
        try:
            return await asyncio.wait_for(
                self.gaps_ms(contender, conversation, 205), LONG_TURN_SECONDS
            )
        except TimeoutError:
            with suppress(RPCError):
                await self.temporal.get_workflow_handle(workflow_id).terminate()
            return [1000 * gap for gap in self.referee.gaps(conversation)]

    async def many(self) -> None:
        rates = defaultdict(list)
        for each in self.contenders * SLOW_ROUNDS:
            started = time.monotonic()
            await asyncio.gather(*(self.gaps_ms(each, new_conversation(), 10) for _ in range(50)))
            rates[each.name].append(50 * 10 / (time.monotonic() - started))
        for name, measured in rates.items():
            self.figures[name]["many"] = median(measured)

    async def crash(self) -> None:
        """Killed inside the tool. They restart one by one, and then wait at the same time."""
        victims = [c for c in self.contenders if not c.is_floor and not c.variant]
        restarts = [await self._kill_and_restart(each) for each in victims]
        for each, (conversation, killed_at) in zip(victims, restarts, strict=True):
            requests = self.referee.requests[conversation]
            await eventually(lambda requests=requests: len(requests) > 1, timeout=120)
            self.figures[each.name]["resume"] = requests[1].received_at - killed_at
            self.figures[each.name]["effects"] = (each.scratch / "effects").read_text().count("\n")

    async def _kill_and_restart(self, contender: Contender) -> tuple[str, float]:
        conversation = new_conversation()
        contender.order(conversation, f"conversation={conversation} calls=1 crash")
        effects = contender.scratch / "effects"
        await eventually(lambda: effects.exists() and effects.read_text())
        await contender.kill()
        killed_at = time.monotonic()
        await contender.start()
        contender.order(conversation, None)
        return conversation, killed_at

    def report(self) -> None:
        rows = [
            [name, *(row.get(key, "") for key in COLUMNS)] for name, row in self.figures.items()
        ]
        print(table(["", *COLUMNS.values()], rows))
        print()
        print(table(["ratio", "measured"], [row for row in self._ratios() if row[1] is not None]))

    def _ratios(self) -> list[list[object]]:
        peers = [each.name for each in self.contenders if each.is_peer]
        rivals = [each.name for each in self.contenders if each.is_peer and each.on_temporal]

        def of(key: str, *names: str, best=min) -> float | None:
            values = [self.figures[name].get(key) for name in names]
            return best((v for v in values if isinstance(v, float)), default=None)

        def over(a: float | None, b: float | None) -> float | None:
            return a / b if a and b else None

        best_rival = "the best peer on Temporal"
        return [
            [f"{best_rival} / read tool", over(of("short", *rivals), of("short", READ))],
            [f"{best_rival} / side effect", over(of("short", *rivals), of("short", EFFECT))],
            ["read tool / its floor", over(of("short", READ), of("short", READ_FLOOR))],
            ["side effect / its floor", over(of("short", EFFECT), of("short", EFFECT_FLOOR))],
            ["read tool, at 200 / at 10", over(of("at_200", READ), of("at_10", READ))],
            ["side effect, at 200 / at 10", over(of("at_200", EFFECT), of("at_10", EFFECT))],
            [
                "at 200, the best of all peers / read tool",
                over(of("at_200", *peers), of("at_200", READ)),
            ],
            [
                f"50 at once, read tool / {best_rival}",
                over(of("many", READ), of("many", *rivals, best=max)),
            ],
            [
                f"50 at once, side effect / {best_rival}",
                over(of("many", EFFECT), of("many", *rivals, best=max)),
            ],
            [
                f"history, {best_rival} / side effect",
                over(of("history", *rivals), of("history", EFFECT)),
            ],
            [
                f"resuming, {best_rival} / perdure",
                over(of("resume", *rivals), of("resume", EFFECT)),
            ],
        ]


async def compare(arguments: argparse.Namespace, scratch: Path, address: str) -> None:
    contenders = [each for each in CONTENDERS if arguments.peers or not each.is_peer]
    with ScriptedModel(strict=False) as model:
        comparison = Comparison(contenders, Referee(model), await Client.connect(address))
        try:
            for each in contenders:
                each.install(scratch, environment(model, address))
                await each.start()
                await comparison.gaps_ms(each, new_conversation(), 3)
            for part in arguments.only.split(","):
                await getattr(comparison, part)()
        finally:
            await asyncio.gather(*(each.kill() for each in contenders))
            comparison.report()
    if arguments.chart:
        chart = ["uv", "run", "--quiet", "--script", str(Path(__file__).with_name("chart.py"))]
        figures = json.dumps(comparison.figures).encode()
        subprocess.run([*chart, str(arguments.chart)], input=figures, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peers", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--only", default="short,many,long,crash")
    parser.add_argument("--chart", type=Path, help="draw the figures into this image file")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        session_temporal(Path(scratch), os.environ) as address,
    ):
        asyncio.run(compare(arguments, Path(scratch), address))


if __name__ == "__main__":
    main()
