"""Making other people's text safe to store and to show."""

import re

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_ESCAPE_SEQUENCE = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"
# Direction overrides are here because they can make a command read as another.
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def clean(text: str) -> str:
    """Replace NUL and lone surrogates, which JSON encoders and databases refuse."""
    if text.isascii() and "\0" not in text:
        return text
    return _UNSTORABLE.sub("\ufffd", text)


def printable(text: str) -> str:
    """Drop whatever a terminal would obey rather than show. Newlines and tabs stay."""
    return re.sub(f"{_ESCAPE_SEQUENCE}|{_CONTROL}", "", clean(text))


def one_line(text: str, width: int) -> str:
    """A printable label of at most `width` characters."""
    line = " ".join(printable(text.lstrip()[: width * 8]).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def head_and_tail(text: str, limit: int, hint: str = "") -> str:
    """Cut the middle out of text that is longer than `limit`, and say so."""
    if len(text) <= limit:
        return text
    half = limit // 2
    gap = f"{len(text) - 2 * half:,} characters left out" + (f"; {hint}" if hint else "")
    return f"{text[:half]}\n[… {gap} …]\n{text[len(text) - half :]}"
