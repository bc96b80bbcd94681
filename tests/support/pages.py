"""The README and the manual, parsed."""

import re
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [
    str(path.relative_to(ROOT))
    for pattern in ("README.md", "docs/*.md", "examples/*/README.md")
    for path in sorted(ROOT.glob(pattern))
]


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text())


def _inline(page, kind):
    return [part for token in _tokens(page) for part in token.children or () if part.type == kind]


def blocks(page, *languages):
    return [t.content for t in _tokens(page) if t.type == "fence" and t.info in languages]


def block(page, containing, language="python"):
    [found] = [text for text in blocks(page, language) if containing in text]
    return found


def code_spans(page):
    return [token.content for token in _inline(page, "code_inline")]


def links(page):
    images = [token.attrs["src"] for token in _inline(page, "image")]
    return images + [token.attrs["href"] for token in _inline(page, "link_open")]


def anchors(page):
    """As GitHub makes them from headings."""
    tokens = _tokens(page)
    headings = [tokens[at + 1].content for at, t in enumerate(tokens) if t.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
