"""Writing a command's result to a file."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from perdure.core.errors import InvalidRequest


def save(path: Path, data: bytes, *, private: bool = False) -> None:
    """A write that fails leaves the file that was there as it was."""
    draft = None
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # A pipe or a device must not be replaced.
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".perdure-{secrets.token_hex(4)}")
        mode = 0o600 if private else 0o666
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if draft:
            with suppress(OSError):
                draft.unlink()
        raise InvalidRequest(f"cannot write {path}: {error.strerror}") from None
