"""Where a scene goes: answers to stdout, progress to stderr, and a live part if at a terminal."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager

from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from perdure.surfaces.cli.terminal import emit, is_our_terminal
from perdure.surfaces.cli.view.blocks import Block, Spacing, new_console
from perdure.surfaces.cli.view.scene import Scene

FRAME_SECONDS = 0.05


class Display:
    def __init__(self, *, retry_hint: str = "", all_to_stdout: bool = False) -> None:
        self._is_one_screen = all_to_stdout or _is_one_screen()
        self.console = new_console(stderr=not self._is_one_screen)
        self.scene = Scene(streams=self._is_one_screen, retry_hint=retry_hint)
        self.is_live = (
            is_our_terminal(1 if self._is_one_screen else 2) and self.console.is_interactive
        )
        self._spacing = Spacing()
        self._held: list[Block] | None = None
        self._live = Live(
            console=self.console, auto_refresh=False, transient=True, redirect_stdout=False
        )

    def show(self, blocks: Iterable[Block]) -> None:
        if self._held is not None:
            self._held += blocks
            return
        for block in blocks:
            if block.answer is not None and not self._is_one_screen:
                self._answer(block, block.answer)
            elif self.is_live:
                self._live.update(self._passing())
                self.console.print(Group(*self._spacing.around([block])))
            else:
                # A log is read by grep, so a line is never wrapped.
                self.console.print(block.body, soft_wrap=isinstance(block.body, Text))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._start()
        frames = asyncio.create_task(self._animate())
        try:
            yield
        finally:
            frames.cancel()
            self._live.stop()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the screen to a prompt. What happens meanwhile is printed afterwards."""
        self._live.stop()
        self._held = []
        try:
            yield
        finally:
            held, self._held = self._held, None
            self._spacing.after_foreign()
            self._start()
            self.show(held)

    def _answer(self, block: Block, text: str) -> None:
        # stdout may reach the same screen through a pipe, where the live part would erase it.
        self._live.update("", refresh=self._live.is_started)
        if sys.stdout.isatty():
            new_console().print(block.body)
        else:
            emit(text.strip("\n"))

    def _start(self) -> None:
        if self.is_live:
            self._live.update(self._passing())
            self._live.start()
            self.console.show_cursor()  # Or a kill would leave the terminal without one.

    async def _animate(self) -> None:
        if self.is_live:
            await animate(lambda: self.scene, self._redraw)

    def _redraw(self) -> None:
        if self._live.is_started:
            self._live.update(self._passing(), refresh=True)

    def _passing(self) -> RenderableType:
        if self.scene.is_blank:
            return ""
        gap = [""] * self._spacing.is_due(before_line=not self.scene.has_draft)
        return Group(*gap, self.scene, "")


async def animate(scene: Callable[[], Scene], redraw: Callable[[], None]) -> None:
    """For ever, redraw when the passing part looks different, and at most once a frame."""
    drawn = None
    while True:
        if (look := scene().look()) != drawn:
            drawn = look
            redraw()
        await asyncio.sleep(FRAME_SECONDS)


def _is_one_screen() -> bool:
    if not (sys.stdout.isatty() and sys.stderr.isatty()):
        return False
    return os.fstat(sys.stdout.fileno()).st_rdev == os.fstat(sys.stderr.fileno()).st_rdev
