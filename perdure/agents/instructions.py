"""The system prompt. It holds no date and no absolute path, so it is the same on any host."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from perdure.core import limits
from perdure.core.text import clean
from perdure.settings.documents import decode, read_head

logger = logging.getLogger(__name__)


class SystemPrompt(NamedTuple):
    text: str
    full_bytes: int
    """More than the size of `text` when some of it was cut."""


def joined(parts: Iterable[str | SystemPrompt]) -> SystemPrompt:
    texts, lost = [], 0
    for part in parts:
        if isinstance(part, SystemPrompt):
            lost += part.full_bytes - len(part.text.encode())
        texts.append((part.text if isinstance(part, SystemPrompt) else part).strip())
    text = "\n\n".join(filter(None, texts))
    return SystemPrompt(text, len(text.encode()) + lost)


def cut(text: str, limit: int) -> SystemPrompt:
    data = clean(text).encode()
    return SystemPrompt(data[:limit].decode(errors="ignore"), len(data))


def agents_md(workspace: Path) -> SystemPrompt | str:
    try:
        found = sorted(path for path in workspace.iterdir() if path.name.lower() == "agents.md")
        if not found:
            return ""
        if not found[0].resolve().is_relative_to(workspace):
            # A cloned folder could point it at a private key.
            raise OSError("it is a link to a file outside the workspace")
        # Four bytes to a character is the most that any encoding takes.
        data = read_head(found[0], 4 * limits.AGENTS_MD_BYTES)
        unread = max(found[0].stat().st_size - len(data), 0)
    except (OSError, RuntimeError) as error:
        logger.warning("AGENTS.md in %s is left out of the prompt: %s", workspace, error)
        return ""
    text = decode(data, whole=not unread).strip()
    if not text:
        return ""
    kept = cut(f"# Instructions from AGENTS.md\n\n{text}", limits.AGENTS_MD_BYTES)
    return kept._replace(full_bytes=kept.full_bytes + unread)
