"""The `write_file` and `edit_file` tools."""

import difflib
import os
import re
import secrets
import stat
import threading
from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from perdure.core import limits
from perdure.core.permissions import Intent
from perdure.core.text import clean, head_and_tail
from perdure.settings.schema import Settings
from perdure.tools.encodings import Form, is_binary, with_line_ends_of
from perdure.tools.function import FunctionTool
from perdure.tools.protocol import ToolContext, ToolError
from perdure.tools.threads import in_thread
from perdure.tools.workspace import Workspace, explaining, open_file, parent_of

FILE_BYTES = 16 * limits.MIB
# difflib is quadratic at best, so a larger change is shown as lines out and lines in.
_DIFF_LINES = 1000
_CONTEXT_LINES = 3
_LINE_END = r"(?:\r\n|\r(?!\n)|(?<!\r)\n)"
# Subagents share a workspace, and two edits of one file must both last.
_LOCKS = [threading.Lock() for _ in range(64)]


@dataclass(frozen=True)
class _Content:
    text: str = ""
    form: Form = field(default_factory=Form)
    status: os.stat_result | None = None
    """None if there is no such file yet."""
    is_binary: bool = False


class _Writer(FunctionTool[..., str]):
    """Works out a file's new text in one way, both to show it to a person and to write it."""

    def __init__(self, settings: Settings, function: Callable[..., str], idempotent: bool) -> None:
        super().__init__(function, risk="write", idempotent=idempotent, workspace=True)
        self._settings = settings

    @abstractmethod
    def _revise(self, before: _Content, **arguments: Any) -> str: ...

    async def inspect(self, context: ToolContext, arguments: Mapping[str, Any]) -> Intent:
        return await in_thread(self._intent, context, arguments)

    def _intent(self, context: ToolContext, arguments: Mapping[str, Any]) -> Intent:
        workspace, name = Workspace(self._settings, context), arguments["path"]
        path = workspace.writable(name)
        with explaining(name):
            before = _load(name, path)
            after = self._revise(before, **arguments)
        preview = _diff(workspace.label(path), before, after)
        return Intent(protected=workspace.protection(name, path), preview=preview)

    def _write(self, context: ToolContext, **arguments: Any) -> _Content:
        name = arguments["path"]
        path = Workspace(self._settings, context).writable(name)
        with explaining(name), _LOCKS[hash(path) % len(_LOCKS)]:
            before = _load(name, path)
            text = self._revise(before, **arguments)
            data = (before.form if before.form.can_hold(text) else Form()).encode(text)
            if len(data) > FILE_BYTES:
                raise _too_large(name)
            _replace(path, data, before.status)
        return before


class WriteFile(_Writer):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, self.write_file, idempotent=True)

    def write_file(self, context: ToolContext, path: str, content: str) -> str:
        """Create a text file, or replace all of one. Missing folders are made.

        Args:
            path: Relative to the workspace.
            content: The file's whole text.
        """
        before = self._write(context, path=path, content=content)
        return f"{'Replaced' if before.status else 'Created'} {path}."

    def _revise(self, before: _Content, **arguments: Any) -> str:
        return with_line_ends_of(before.text, clean(arguments["content"]))


class EditFile(_Writer):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, self.edit_file, idempotent=False)

    def edit_file(
        self, context: ToolContext, path: str, old: str, new: str, replace_all: bool = False
    ) -> str:
        """Replace a piece of a text file.

        Args:
            path: Relative to the workspace.
            old: The exact text to replace, with enough around it to occur only once.
            new: What to put in its place.
            replace_all: Replace every occurrence.
        """
        self._write(context, path=path, old=old, new=new, replace_all=replace_all)
        return f"Edited {path}."

    def _revise(self, before: _Content, **arguments: Any) -> str:
        name, text = arguments["path"], before.text
        if before.status is None:
            raise FileNotFoundError
        if before.is_binary:
            raise ToolError(f"{name} is binary, and edit_file changes only text.")
        if not arguments["old"]:
            raise ToolError("`old` is empty. Quote the text to replace, or use write_file.")
        # The model is shown plain newlines, whatever the file has.
        old = re.compile(_LINE_END.join(map(re.escape, re.split(_LINE_END, arguments["old"]))))
        first = old.search(text)
        if first is None:
            raise ToolError(
                f"`old` is not in {name}. It must match exactly, white space included; "
                "read the file again."
            )
        count = sum(1 for _ in old.finditer(text))
        if not arguments["replace_all"] and old.search(text, first.start() + 1):
            raise ToolError(
                f"`old` occurs {max(2, count)} times in {name}. Quote more of the text "
                "around it, or set replace_all."
            )
        model = first[0] if re.search(_LINE_END, first[0]) else text
        new = with_line_ends_of(model, clean(arguments["new"]))
        if len(text) + count * (len(new) - len(first[0])) > FILE_BYTES:
            raise _too_large(name)
        if not before.form.can_hold(new):
            raise ToolError(
                f"{name} is not UTF-8, and its encoding lacks some character of `new`. "
                "Convert it first, with iconv."
            )
        return old.sub(lambda _: new, text)


def _load(name: str, path: Path) -> _Content:
    try:
        with open_file(path) as file:
            status = os.fstat(file.fileno())
            if status.st_size > FILE_BYTES:
                raise _too_large(name)
            data = file.read(FILE_BYTES)
    except FileNotFoundError:
        return _Content()
    # Renaming over a file would get round its permissions.
    if not os.access(path, os.W_OK):
        raise ToolError(f"{name} is read-only.")
    form = Form.of(data)
    with suppress(UnicodeDecodeError):
        if not is_binary(data):
            return _Content(form.decode(data), form, status)
    return _Content(status=status, is_binary=True)


def _replace(path: Path, data: bytes, before: os.stat_result | None) -> None:
    """A reader, or a crash, finds the old file or the new one and never a mixture."""
    draft = f".perdure-{secrets.token_hex(6)}.tmp"
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with parent_of(path, create=True) as folder:
        descriptor = os.open(draft, flags, 0o600 if before else 0o666, dir_fd=folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                if before:
                    with suppress(PermissionError):
                        os.fchown(descriptor, before.st_uid, before.st_gid)
                    os.fchmod(descriptor, stat.S_IMODE(before.st_mode))
                os.fsync(descriptor)
            os.replace(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            os.unlink(draft, dir_fd=folder)
            raise


def _diff(label: str, before: _Content, after: str) -> str:
    old, new = _lines(before.text), _lines(after)
    # Setting aside the shared ends makes a small edit of a large file quick.
    head = max(0, _shared(old, new) - _CONTEXT_LINES)
    tail = max(0, _shared(old[head:][::-1], new[head:][::-1]) - 2 * _CONTEXT_LINES)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if len(old) + len(new) <= _DIFF_LINES:
        body = [_shifted(line, head) for line in difflib.unified_diff(old, new, lineterm="")][2:]
    else:
        body = [f"@@ -{head + 1},{len(old)} +{head + 1},{len(new)} @@"]
        body += [f"-{line}" for line in old] + [f"+{line}" for line in new]
    source = "/dev/null" if before.status is None else f"a/{label}"
    header = [f"--- {source}{' (binary)' if before.is_binary else ''}", f"+++ b/{label}"]
    return clean(head_and_tail("\n".join(header + body), limits.RESULT_CHARS))


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def _shared(old: list[str], new: list[str]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(old), len(new)))


def _shifted(line: str, by: int) -> str:
    if not line.startswith("@@"):
        return line
    return re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + by), line)


def _too_large(name: str) -> ToolError:
    return ToolError(f"{name} is, or would be, over {FILE_BYTES:,} bytes. Change it with bash.")
