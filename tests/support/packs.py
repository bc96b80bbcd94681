"""Packs for tests, including ones that no careful tool would write."""

import gzip
import json
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "review-pack"
MANIFEST = '[mobpack]\nname = "Helper"\nversion = "1.0"\n'


def pack_files(files=None, *, manifest="", **definition):
    basics = {
        "manifest.toml": MANIFEST + manifest,
        "definition.json": json.dumps({"id": "helper", **definition}),
    }
    return {
        path: body.encode() if isinstance(body, str) else body
        for path, body in (basics | (files or {})).items()
        if body is not None
    }


def entry(name, body=b"", *, format=tarfile.PAX_FORMAT, **fields):
    header = tarfile.TarInfo(name)
    for field, value in ({"size": len(body)} | fields).items():
        setattr(header, field, value)
    return header.tobuf(format, "utf-8", "surrogateescape") + body + bytes(-len(body) % 512)


def tar(files, *more):
    return b"".join([*(entry(name, body) for name, body in files.items()), *more, bytes(1024)])


def archive(files=None, *more, **options):
    return gzip.compress(tar(pack_files(files, **options), *more), 1)


def write_folder(folder, files):
    for path, body in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(body)
    return folder


def meerkat_pack(name):
    folder = ROOT.parent / "shared" / "data" / "mobpacks" / name
    if not folder.is_dir():
        pytest.skip("Meerkat's own packs are not beside this checkout")
    return folder
