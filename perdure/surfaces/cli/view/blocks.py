"""The pieces of lasting output, and the space between them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rich.console import Console, RenderableType
from rich.text import Text
from rich.theme import Theme

from perdure.surfaces.cli.terminal import abandon

# Rich's own give inline code a black background, which a light terminal shows as a blot.
_THEME = Theme({"markdown.code": "cyan", "markdown.code_block": "none", "markdown.h1": "bold"})


@dataclass(frozen=True)
class Block:
    body: RenderableType
    is_line: bool = False
    """Lines sit close together. Anything else has a blank line on either side."""
    answer: str | None = None
    """The model's own text, when the block is an answer and so belongs on stdout."""


def line(body: RenderableType) -> Block:
    return Block(body, is_line=True)


class Spacing:
    def __init__(self) -> None:
        self._last: Block | None = None

    def around(self, blocks: Iterable[Block]) -> Iterator[RenderableType]:
        for block in blocks:
            if self.is_due(before_line=block.is_line):
                yield Text()
            self._last = block
            yield block.body

    def after_foreign(self) -> None:
        """Something that is not a line has been printed by others."""
        self._last = Block("")

    def is_due(self, *, before_line: bool) -> bool:
        return self._last is not None and not (self._last.is_line and before_line)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        # Rich's own raises SystemExit, which in a task would skip the other tasks' clean-up.
        raise abandon(self.file.fileno())


def new_console(*, stderr: bool = False, width: int | None = None) -> Console:
    """A console that reads no markup, so a stray string cannot style or break the output."""
    return _Console(
        stderr=stderr, width=width, markup=False, emoji=False, highlight=False, theme=_THEME
    )
