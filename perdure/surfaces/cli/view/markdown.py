"""A model's Markdown, for a terminal."""

import re
from typing import ClassVar

from markdown_it import MarkdownIt
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment
from rich.syntax import Syntax
from rich.text import Text

from perdure.core.text import printable

FORMATTED_CHARS = 100_000
"""Longer text is shown as it is, since laying it out would freeze the screen."""

# With HTML on, Rich would drop `<script>` and `List<T>` from the text.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_FENCE = re.compile(r"\s*(`{3,}|~{3,})(.*)")


class Markdown:
    def __init__(self, text: str) -> None:
        self.text = printable(text)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        body = Text(self.text) if len(self.text) > FORMATTED_CHARS else _Document(self.text)
        lines = [_tidy(line) for line in console.render_lines(body, options, pad=False)]
        filled = [number for number, line in enumerate(lines) if line]
        for line in lines[filled[0] : filled[-1] + 1] if filled else ():
            yield from line
            yield Segment.line()


def settled_length(draft: str) -> int:
    """How much of a draft is whole blocks, whose look no text to come can change."""
    settled = position = 0
    fence, after_blank = "", False
    for line in draft.splitlines(keepends=True):
        if after_blank and not fence and not line[0].isspace():
            settled = position
        if marker := _FENCE.match(line):
            if not fence and "`" not in marker[2]:
                fence = marker[1]
            elif fence and marker[1].startswith(fence) and not marker[2].strip():
                fence = ""
        after_blank = not line.strip()
        position += len(line)
    return settled


def _tidy(line: list[Segment]) -> list[Segment]:
    # Entities and %-escapes are decoded by the parser, so they can make new control characters.
    segments = [Segment(printable(segment.text), segment.style) for segment in line]
    while segments and not segments[-1].text.strip():
        segments.pop()
    if segments:
        segments[-1] = Segment(segments[-1].text.rstrip(), segments[-1].style)
    return segments


class _Heading(markdown.Heading):
    LEVEL_ALIGN: ClassVar = {}


class _CodeBlock(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = str(self.text).rstrip()
        yield Syntax(code, self.lexer_name, theme="ansi_dark", word_wrap=True, padding=(0, 0, 0, 2))


class _Document(markdown.Markdown):
    elements: ClassVar = {
        **markdown.Markdown.elements,
        "heading_open": _Heading,
        "fence": _CodeBlock,
        "code_block": _CodeBlock,
    }

    def __init__(self, text: str) -> None:
        super().__init__("", hyperlinks=False)  # A link shows where it leads.
        self.parsed = _PARSER.parse(text)
        for token in self._flatten_tokens(self.parsed):
            if token.type == "softbreak":
                token.type = "hardbreak"  # Models mean their line breaks.
