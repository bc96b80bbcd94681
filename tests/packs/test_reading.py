import gzip
import hashlib
import os
import subprocess
import tarfile
import tracemalloc
import zlib

import pytest

from perdure.core import limits
from perdure.core.errors import InvalidMobpack
from perdure.packs.files import archive_at
from perdure.packs.pack import read_pack
from tests.support.packs import archive, entry, pack_files, tar, write_folder

FILES = pack_files({"skills/é.md": "Be kind.", f"skills/{'long' * 40}.md": "Be brief."})


def read(data):
    return read_pack(data, safe=True)


def apple_tar():
    folder = entry("helper/", type=tarfile.DIRTYPE)
    attributes = {"SCHILY.xattr.com.apple.provenance": "\x01\x02\udcff\n"}
    shadows = [entry("._helper", b"\0\5"), entry("helper/skills/._é.md", b"\0\5\xff")]
    files = [entry(f"helper/{path}", body, pax_headers=attributes) for path, body in FILES.items()]
    return tar({}, folder, *shadows, *files, entry("helper/.DS_Store", b"\0"))


FORMS = {
    "dot prefix": tar({f"./{p}": b for p, b in FILES.items()}, entry("./", type=tarfile.DIRTYPE)),
    "wrapping folder": tar({f"helper-1.0/{path}": body for path, body in FILES.items()}),
    "backslashes": tar({path.replace("/", "\\"): body for path, body in FILES.items()}),
    "gnu": tar({}, *(entry(p, b, format=tarfile.GNU_FORMAT) for p, b in FILES.items())),
    "git archive": tarfile.TarInfo.create_pax_global_header({"comment": "abc"}) + tar(FILES),
    "macos": apple_tar(),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_archive_holds_the_same_files_whichever_tool_made_it(form):
    assert read(gzip.compress(FORMS[form])).files == FILES
    assert read(FORMS[form]).files == FILES


def test_a_folder_and_the_systems_tar_of_it_are_the_same_pack(tmp_path):
    folder = write_folder(tmp_path / "pack", FILES | {".git/HEAD": b"x", ".env": b"KEY=1"})
    made = subprocess.run(["tar", "czf", "-", "-C", folder, "."], capture_output=True, check=True)
    assert read(made.stdout).files == read(archive_at(folder)).files == FILES


def test_a_build_does_not_depend_on_times_modes_order_or_the_last_build(tmp_path):
    first = write_folder(tmp_path / "first", FILES)
    second = write_folder(tmp_path / "second", dict(reversed(FILES.items())))
    os.utime(second / "manifest.toml", (1, 1))
    (second / "definition.json").chmod(0o700)
    (second / "helper.mobpack").write_bytes(archive_at(second))
    assert archive_at(first) == archive_at(second)


def test_the_digest_covers_each_file_but_the_signature_and_flags_hook_scripts():
    extra = {"hooks/a.sh": b"ls", "hooks/b": b"#!/bin/sh", "hooks/c.md": b"x", "d.sh": b"#!"}
    files = pack_files(extra)
    records = [
        f"{path}\0{hashlib.sha256(files[path]).hexdigest()}\0{flag}\n"
        for path, flag in zip(sorted(files), "001100", strict=True)
    ]
    pack = read(archive(extra | {"signature.toml": b"anything"}))
    assert pack.digest == hashlib.sha256("".join(records).encode()).hexdigest()


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (entry("a", type=tarfile.SYMTYPE, linkname="b"), '"a" is a link'),
        (entry("a", type=tarfile.LNKTYPE, linkname="manifest.toml"), '"a" is a link'),
        (entry("a", type=tarfile.CHRTYPE), '"a" is a device'),
        (entry("a", type=tarfile.FIFOTYPE), '"a" is a device or a pipe'),
        (entry("a", pax_headers={"GNU.sparse.size": "9999999999"}), '"a" is a sparse file'),
        (entry("/a"), '"/a" has an absolute path'),
        (entry("\\\\host\\a"), "has an absolute path"),
        (entry("C:\\a"), '"C:\\a" has an absolute path'),
        (entry("./c:a"), "has an absolute path"),
        (entry("skills/../../a"), '"skills/../../a" has ".."'),
        (entry("..\\a"), 'has ".."'),
        (entry("../a/", type=tarfile.DIRTYPE), 'has ".."'),
        (entry("a", pax_headers={"path": "../b"}), '"../b" has ".."'),
        (entry(""), "has an empty path"),
        (entry("a\nb"), "control character"),
        (entry("a\udcff"), "broken UTF-8"),
        (entry("a/" * 300 + "b"), "longer than 512 characters"),
        (entry("./manifest.toml"), '"./manifest.toml" is a duplicate'),
        (entry("a", size=5000), '"a" is cut short'),
        (entry("a", size=-512, format=tarfile.GNU_FORMAT), '"a" is cut short'),
        (entry("a", b"0 path=b\n", type=tarfile.XHDTYPE), "damaged extended header"),
        (bytes(1024) + entry("hidden"), "data after the end"),
        (entry("skills/a.md", "é".encode("latin-1")), '"skills/a.md" is not UTF-8'),
        (entry("skills/a.md", "text".encode("utf-16-le")), '"skills/a.md" is not UTF-8'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_entry_is_refused_by_name(bad, message):
    with pytest.raises(InvalidMobpack) as refusal:
        read(archive(None, bad))
    assert message in refusal.value.message


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "this is empty"),
        (b"PK\3\4", "this is a zip file"),
        (archive()[:-4], "cut short"),
        (archive()[:-8] + bytes(8), "damaged"),
        (archive() + archive(), "data after the end"),
        (gzip.compress(b"plain text"), "not a tar archive"),
        (archive({"manifest.toml": None}), "no manifest.toml"),
        (archive({"definition.json": None}), "no definition.json"),
        (
            archive({"manifest.toml": "[mobpack"}),
            '"manifest.toml" is invalid: it is not valid TOML',
        ),
        (archive({"manifest.toml": '[mobpack]\nversion = "1"'}), "mobpack.name is missing"),
        (archive({"definition.json": '{"id": "a",\n}'}), "no comma after the last item"),
        (archive({"definition.json": '// mine\n{"id": "a"}'}), "JSON has no comments"),
        (archive({"definition.json": '```json\n{"id": "a"}\n```'}), "remove the ``` lines"),
        (archive({"definition.json": "[]"}), "must be a table, not a list"),
        (archive({"definition.json": "[" * 100_000}), "nested too deeply"),
        (archive({"definition.json": '{"id": "a", "id": "b"}'}), '"id" is given twice'),
        (archive({"definition.json": " " * 2**21}), "larger than 1024 KiB"),
        (archive({"config/defaults.toml": "max_tokens = -1"}), "must be greater than 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_whole_pack_is_refused(data, message):
    with pytest.raises(InvalidMobpack, match=message):
        read(data)


def test_a_folder_is_held_to_the_same_rules(tmp_path):
    write_folder(tmp_path, FILES)
    (tmp_path / "a").symlink_to(tmp_path / "skills")
    with pytest.raises(InvalidMobpack, match='"a" is a link'):
        archive_at(tmp_path)
    (tmp_path / "a").unlink()
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(10 * 2**30)
    with pytest.raises(InvalidMobpack, match='"huge" takes the pack past the limit of 16 MiB'):
        archive_at(tmp_path)


def repeated(head, piece, times):
    """A gzip stream that expands to a great size, made without compressing all of it."""
    stream = zlib.compressobj(wbits=31)
    start = stream.compress(head) + stream.flush(zlib.Z_FULL_FLUSH)
    return start + (stream.compress(piece) + stream.flush(zlib.Z_FULL_FLUSH)) * times


@pytest.mark.parametrize(
    ("head", "piece", "times", "message"),
    [
        (entry("big", size=10 * 2**30), bytes(2**20), 10 * 1024, '"big" .* than the limit of 16'),
        (entry("big", size=2**32), bytes(2**20), 4096, '"big" takes the expanded pack past'),
        (tar(FILES), bytes(2**20), 10 * 1024, "expands past the limit of 16 MiB"),
        (b"", entry("d/", type=tarfile.DIRTYPE) * 1000, 1000, "limit of 2,000 entries"),
        (b"", entry("x", type=tarfile.XHDTYPE) * 1000, 1000, "extended headers past"),
    ],
    ids=["10 GB file", "4 GB file", "10 GB padding", "a million entries", "a million headers"],
)
def test_a_bomb_is_refused_in_little_memory(head, piece, times, message):
    bomb = repeated(head, piece, times)
    tracemalloc.start()
    try:
        with pytest.raises(InvalidMobpack, match=message):
            read(bomb)
        assert tracemalloc.get_traced_memory()[1] < 4 * limits.PACK_BYTES
    finally:
        tracemalloc.stop()
