"""Reading a tar.gz in memory, at a cost that its contents cannot raise.

`tarfile` decodes each header, but the walk is ours: its own follows whatever sizes, sparse maps
and chains of extended headers an archive claims, before the caller sees an entry.
"""

import tarfile
import zlib
from collections.abc import Iterator

from perdure.core import limits
from perdure.core.errors import InvalidMobpack
from perdure.core.text import one_line

_BLOCK = tarfile.BLOCKSIZE
_EXTENSIONS = (
    tarfile.XHDTYPE,
    tarfile.XGLTYPE,
    tarfile.GNUTYPE_LONGNAME,
    tarfile.GNUTYPE_LONGLINK,
)
_EXTENSION_BYTES = limits.MIB
_REMAKE = "make it with `perdure pack build FOLDER`"
SIZE_LIMIT = f"the limit of {limits.PACK_BYTES // limits.MIB} MiB"


def refusal(name: str, problem: str) -> InvalidMobpack:
    return InvalidMobpack(f'the pack\'s entry "{one_line(name, 200)}" {problem}')


def entries(data: bytes) -> Iterator[tuple[str, bytes | None]]:
    """Each entry's name as written, and its bytes, which are None for a folder."""
    tar = _expand(data)
    offset, spent = 0, 0
    extended: dict[str, str] = {}
    while block := tar[offset : offset + _BLOCK].strip(b"\0") and tar[offset : offset + _BLOCK]:
        header = _header(block, offset)
        name, start = extended.get("path", header.name), offset + _BLOCK
        size = 0 if header.isdir() else header.size
        offset = start + -(-size // _BLOCK) * _BLOCK
        if offset > limits.PACK_BYTES - _BLOCK:
            raise refusal(name, f"takes the expanded pack past {SIZE_LIMIT}")
        if size < 0 or start + size > len(tar):
            raise refusal(name, "is cut short, so the archive is damaged; fetch it again")
        if header.type in _EXTENSIONS:
            spent += max(size, 256)
            if spent > _EXTENSION_BYTES:
                raise refusal(name, "takes the extended headers past the limit of 1 MiB")
            extended |= _extension(header, tar[start : start + size])
            continue
        _require_ordinary(name, header, extended)
        yield name, None if header.isdir() else tar[start : start + size]
        extended = {}
    if len(tar) > limits.PACK_BYTES:
        raise InvalidMobpack(f"the pack expands past {SIZE_LIMIT}")
    if tar.count(0, offset) < len(tar) - offset:
        # Another reader might find entries there that this one did not check.
        raise InvalidMobpack(f"the pack has data after the end of its archive; {_REMAKE}")


def _expand(data: bytes) -> bytes:
    if len(data) > limits.PACK_BYTES:
        raise InvalidMobpack(f"the pack is larger than {SIZE_LIMIT}")
    if data[257:262] == b"ustar" and not data.startswith(b"\x1f\x8b"):
        return data  # Some browsers undo the gzip as they download.
    if not data.startswith(b"\x1f\x8b"):
        what = "a zip file" if data.startswith(b"PK") else "something else" if data else "empty"
        raise InvalidMobpack(f"a pack is a tar.gz, and this is {what}; {_REMAKE}")
    gzip = zlib.decompressobj(wbits=31)
    try:
        tar = gzip.decompress(data, limits.PACK_BYTES + 1)
    except zlib.error as error:
        raise InvalidMobpack(f"the pack is damaged ({error}); fetch it again") from None
    if len(tar) <= limits.PACK_BYTES and not gzip.eof:
        raise InvalidMobpack("the pack is cut short; fetch it again")
    if gzip.unused_data.strip(b"\0"):
        raise InvalidMobpack(f"the pack has data after the end of its gzip stream; {_REMAKE}")
    return tar


def _header(block: bytes, offset: int) -> tarfile.TarInfo:
    try:
        return tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
    except (tarfile.HeaderError, ValueError):
        raise InvalidMobpack(
            f"the pack is not a tar archive, or is damaged at byte {offset:,}; {_REMAKE}"
        ) from None


def _extension(header: tarfile.TarInfo, body: bytes) -> dict[str, str]:
    if header.type == tarfile.GNUTYPE_LONGNAME:
        return {"path": body.rstrip(b"\0").decode(errors="surrogateescape")}
    if header.type != tarfile.XHDTYPE:
        return {}
    fields, at = {}, 0
    while at < len(body):
        digits = body[at : at + 8].partition(b" ")[0]
        if not digits.isdigit() or int(digits) < len(digits) + 4:
            raise refusal(header.name, f"has a damaged extended header; {_REMAKE}")
        record = body[at + len(digits) + 1 : at + int(digits) - 1]
        key, _, value = record.decode(errors="surrogateescape").partition("=")
        fields[key] = value
        at += int(digits)
    return fields


def _require_ordinary(name: str, header: tarfile.TarInfo, extended: dict[str, str]) -> None:
    if header.issym() or header.islnk():
        raise refusal(name, "is a link; put the file itself in the pack")
    if header.issparse() or any(key.startswith("GNU.sparse") for key in extended):
        raise refusal(name, "is a sparse file; a pack holds only ordinary files")
    if not (header.isreg() or header.isdir()):
        raise refusal(name, "is a device or a pipe; a pack holds only ordinary files")
    if extended.get("size", str(header.size)) != str(header.size):
        raise refusal(name, f"has two sizes, or is larger than {SIZE_LIMIT}")
