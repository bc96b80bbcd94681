"""What signals have told a run. Handlers change this and nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from temporalio.common import RawValue

from perdure.core import limits
from perdure.core.control import Backlog, HandSignal, InputStored


@dataclass
class Inbox:
    """Inputs are numbered in the store, so a few high-water marks stand for all of them.

    That makes a repeated signal harmless, and lets a later signal make up for a lost one.
    """

    latest: int = 0
    latest_joining: int = 0
    taken: int = 0
    interrupt_turn: int = 0
    news: int = 0
    """Goes up whenever a waiting call may be able to go on."""
    tasks_changed: bool = False
    by_hand: list[HandSignal] = field(default_factory=list)

    @property
    def has_input(self) -> bool:
        return self.latest > self.taken

    @property
    def joins_the_turn(self) -> bool:
        return self.latest_joining > self.taken

    def take(self) -> int:
        self.taken = self.latest
        return self.taken

    def add(self, stored: InputStored) -> None:
        self.latest = max(self.latest, stored.seq)
        if stored.joins:
            self.latest_joining = max(self.latest_joining, stored.seq)

    def add_by_hand(self, name: str, payloads: Sequence[RawValue], at: float) -> None:
        # One byte past the limit is enough for the activity to refuse it as too large.
        data = payloads[0].payload.data[: limits.COMPLETION_BYTES + 1] if payloads else b""
        key = f"{at:.6f}-{len(self.by_hand)}"
        self.by_hand.append(HandSignal(name, data.decode(errors="replace"), key))

    def merge(self, backlog: Backlog) -> None:
        self.latest = max(self.latest, backlog.pending)
        self.latest_joining = max(self.latest_joining, backlog.joining)
        self.interrupt_turn = backlog.interrupt_turn or self.interrupt_turn
        self.tasks_changed |= backlog.untended

    def rewind(self, backlog: Backlog) -> None:
        """Between turns: whatever the last one left pending is there to take again."""
        self.taken = backlog.pending - 1 if backlog.pending else backlog.last_input
        self.interrupt_turn = backlog.interrupt_turn
