"""Text files as people save them: with a byte order mark, in UTF-16 or Windows-1252, with CRLF."""

import codecs
import io
from dataclasses import dataclass
from typing import BinaryIO, Self

SNIFF_BYTES = 8192
_WINDOWS = "cp1252"
_AS_WINDOWS = "perdure.windows"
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
        # There are bytes beyond ASCII, and none of them is part of a UTF-8 character.
        if not data.isascii() and data.decode(errors="ignore").isascii():
            return cls(encoding=_WINDOWS)
        return cls()

    def decode(self, data: bytes) -> str:
        """Bytes that mean nothing come back unchanged from `encode`."""
        return data[len(self.mark) :].decode(self.encoding, self._errors)

    def encode(self, text: str) -> bytes:
        if self.mark:
            text = text.removeprefix("\ufeff")
        return self.mark + text.encode(self.encoding, self._errors)

    def can_hold(self, text: str) -> bool:
        try:
            self.encode(text)
        except UnicodeEncodeError:
            return False
        return True

    @property
    def _errors(self) -> str:
        return "surrogatepass" if self.encoding.endswith(("le", "be")) else "surrogateescape"


def is_binary(data: bytes) -> bool:
    return b"\0" in data[:SNIFF_BYTES] and not Form.of(data).mark


def as_text(file: BinaryIO) -> io.TextIOWrapper:
    """Read any text file as lines that end in a plain newline."""
    file.seek(0)
    form = Form.of(file.read(4))
    file.seek(len(form.mark))
    if form.mark:
        return io.TextIOWrapper(file, form.encoding, errors="replace")
    # A stream cannot be judged as a whole, so each byte that is not UTF-8 is taken for Windows'.
    return io.TextIOWrapper(file, "utf-8", errors=_AS_WINDOWS)


def with_line_ends_of(original: str, text: str) -> str:
    """`text` with CRLF or CR, if most lines of `original` end that way."""
    both = original.count("\r\n")
    counts = {"\n": original.count("\n") - both, "\r\n": both, "\r": original.count("\r") - both}
    usual = max(counts, key=counts.__getitem__)
    if usual == "\n" or (usual == "\r" and "\n" in original):
        return text
    return text.replace("\r\n", "\n").replace("\n", usual)


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode(_WINDOWS, "replace"), error.end


codecs.register_error(_AS_WINDOWS, _as_windows)
