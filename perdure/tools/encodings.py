"""Text files as people save them: with a byte order mark, in UTF-16, with CRLF."""

import codecs
import io
from dataclasses import dataclass
from typing import BinaryIO, Self

SNIFF_BYTES = 8192
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


@dataclass(frozen=True)
class Form:
    """How a file's text is written as bytes."""

    mark: bytes = b""
    encoding: str = "utf-8"

    @classmethod
    def of(cls, data: bytes) -> Self:
        for mark, encoding in _MARKS.items():
            if data.startswith(mark):
                return cls(mark, encoding)
        return cls()

    def decode(self, data: bytes) -> str:
        """Bytes that are not UTF-8 come back unchanged from `encode`."""
        return data[len(self.mark) :].decode(self.encoding, self._errors)

    def encode(self, text: str) -> bytes:
        if self.mark:
            text = text.removeprefix("\ufeff")
        return self.mark + text.encode(self.encoding, self._errors)

    @property
    def _errors(self) -> str:
        return "surrogateescape" if self.encoding == "utf-8" else "surrogatepass"


def is_binary(data: bytes) -> bool:
    return b"\0" in data[:SNIFF_BYTES] and not Form.of(data).mark


def as_text(file: BinaryIO) -> io.TextIOWrapper:
    """Read any text file as lines that end in a plain newline."""
    file.seek(0)
    form = Form.of(file.read(4))
    file.seek(len(form.mark))
    return io.TextIOWrapper(file, form.encoding, errors="replace")


def with_line_ends_of(original: str, text: str) -> str:
    """`text` with CRLF, if most lines of `original` end that way."""
    if 2 * original.count("\r\n") > original.count("\n"):
        return text.replace("\r\n", "\n").replace("\n", "\r\n")
    return text
