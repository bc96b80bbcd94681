"""Guessing at token counts, for text that no provider has counted yet."""

from perdure.core.model import Brief
from perdure.core.text import head_and_tail

BYTES_PER_TOKEN = 4


def estimate(text: str) -> int:
    # Bytes rather than characters, since other scripts take more of both.
    size = len(text) if text.isascii() else len(text.encode(errors="replace"))
    return -(-size // BYTES_PER_TOKEN)


def estimate_brief(brief: Brief) -> int:
    tools = (f"{tool.name}{tool.description}{tool.parameters}" for tool in brief.tools)
    return estimate(brief.system) + sum(map(estimate, tools))


def clip(text: str, tokens: int, hint: str = "") -> str:
    """The head and tail of the text, in about that many tokens."""
    whole = estimate(text)
    return text if whole <= tokens else head_and_tail(text, len(text) * tokens // whole, hint)
