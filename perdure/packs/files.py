"""A pack's files, from an archive or a folder, and back to an archive."""

import gzip
import hashlib
import io
import os
import re
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from perdure.core import limits
from perdure.core.errors import InvalidMobpack
from perdure.packs.tar import SIZE_LIMIT, entries, refusal
from perdure.settings.documents import read_head

Files = Mapping[str, bytes]

MANIFEST = "manifest.toml"
SIGNATURE = "signature.toml"
# What operating systems and tools leave in a folder, and what must not be shipped by accident.
_LITTER = re.compile(
    r"(^|/)(\._[^/]*|\.DS_Store|__MACOSX|Thumbs\.db|desktop\.ini|\.git|\.env|\.venv"
    r"|[^/]*\.mobpack)(/|$)"
)
# As `perdure pack sign`, openssl and ssh-keygen write them.
_PRIVATE_KEY = re.compile(rb"\s*([0-9a-fA-F]{64}\s*\Z|-----BEGIN [A-Z ]*PRIVATE KEY)")
_PUBLIC_SUFFIXES = (".pub", ".sha256")


def read_archive(data: bytes) -> Files:
    files = _collect(entries(data))
    tops = {path.partition("/")[0] for path in files}
    if len(tops) == 1 and not tops & files.keys() and not tops & {"skills", "config"}:
        return {path.partition("/")[2]: body for path, body in files.items()}
    return files


def archive_at(path: Path) -> bytes:
    """The archive in that file, or one built from that folder."""
    try:
        if path.is_dir():
            return write_archive(_collect(_walk(path)))
        return read_head(path, limits.PACK_BYTES)
    except OSError as error:
        raise InvalidMobpack(
            f"cannot read {error.filename or path}: {error.strerror}; "
            "give a pack's archive or its folder"
        ) from None


def write_archive(files: Files) -> bytes:
    """The same files give the same bytes, whoever builds them and whenever."""
    archive = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=archive, mode="wb", mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w", format=tarfile.PAX_FORMAT) as tar,
    ):
        for path, body in sorted(files.items()):
            header = tarfile.TarInfo(path)
            header.size = len(body)
            header.mode = 0o755 if _is_script(path, body) else 0o644
            tar.addfile(header, io.BytesIO(body))
    return archive.getvalue()


def digest_of(files: Files) -> str:
    records = (
        f"{path}\0{hashlib.sha256(body).hexdigest()}\0{_is_script(path, body):d}\n"
        for path, body in sorted(files.items())
        if path != SIGNATURE
    )
    return hashlib.sha256("".join(records).encode()).hexdigest()


def plain_path(name: str) -> str:
    """The path inside the pack that a name stands for. It is empty for the pack's own folder."""
    path = name.replace("\\", "/")
    if len(path) > limits.PACK_PATH_CHARS:
        raise refusal(name, f"has a path longer than {limits.PACK_PATH_CHARS} characters")
    if re.search("[\0-\x1f\x7f\ud800-\udfff]", path):
        raise refusal(name, "has a control character or broken UTF-8 in its path; rename it")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/") or (parts and re.match("[A-Za-z]:", parts[0])):
        raise refusal(name, "has an absolute path; paths must be relative to the pack's folder")
    if ".." in parts:
        raise refusal(name, 'has ".." in its path; paths must stay inside the pack')
    return "/".join(parts)


def _is_script(path: str, body: bytes) -> bool:
    # Judged by name and content, since permission bits do not survive every journey.
    return path.startswith("hooks/") and (path.endswith((".sh", ".bash")) or body.startswith(b"#!"))


def _collect(found: Iterable[tuple[str, bytes | None]]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for count, (name, body) in enumerate(found, 1):
        if count > limits.PACK_ENTRIES:
            raise refusal(name, f"is past the limit of {limits.PACK_ENTRIES:,} entries")
        path = plain_path(name)
        if body is None or _LITTER.search(path):
            continue
        if not path:
            raise refusal(name, "has an empty path")
        if path in files:
            raise refusal(name, "is a duplicate; each path may appear once")
        files[path] = body
    return files


def _walk(root: Path) -> Iterator[tuple[str, bytes | None]]:
    room, folders = limits.PACK_BYTES, [root]
    for folder in folders:
        with os.scandir(folder) as listing:
            for entry in listing:
                path = Path(entry.path)
                name = path.relative_to(root).as_posix()
                if _LITTER.search(name):
                    continue
                if entry.is_symlink():
                    raise refusal(name, "is a link; put the file itself in the pack")
                if entry.is_dir():
                    folders.append(path)
                    yield name, None
                    continue
                if not entry.is_file():
                    raise refusal(name, "is a device or a pipe; a pack holds only ordinary files")
                body = read_head(path, min(room, entry.stat().st_size))
                if (room := room - len(body)) < 0:
                    raise refusal(name, f"takes the pack past {SIZE_LIMIT}")
                if _PRIVATE_KEY.match(body) and not name.endswith(_PUBLIC_SUFFIXES):
                    raise refusal(
                        name,
                        "looks like a private key; move it out of the pack's folder, or end its "
                        f"name with {' or '.join(_PUBLIC_SUFFIXES)} if it is public",
                    )
                yield name, body
