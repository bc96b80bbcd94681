"""Finding and installing the Temporal binary, from a channel that is a local folder."""

import asyncio
import hashlib
import io
import json
import shutil
import tarfile

import pytest
from rattler import Subdir

from perdure.core.errors import InvalidConfig, Unavailable
from perdure.workers.install import temporal_binary

PROGRAM = b"#!/bin/sh\necho from the channel\n"


@pytest.fixture
def environ(tmp_path):
    index = {"name": "temporalio-cli", "version": "1.7.0", "build": "0", "build_number": 0}
    paths = [{"_path": "bin/temporal", "path_type": "hardlink"}]
    files = {
        "bin/temporal": PROGRAM,
        "info/index.json": json.dumps(index).encode(),
        "info/paths.json": json.dumps({"paths_version": 1, "paths": paths}).encode(),
    }
    folder = tmp_path / "channel" / str(Subdir.current())
    folder.mkdir(parents=True)
    package = folder / "temporalio-cli-1.7.0-0.tar.bz2"
    with tarfile.open(package, "w:bz2") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o755
            archive.addfile(entry, io.BytesIO(data))
    record = index | {
        "subdir": folder.name,
        "sha256": hashlib.sha256(package.read_bytes()).hexdigest(),
    }
    (folder / "repodata.json").write_text(json.dumps({"packages": {package.name: record}}))
    (folder.parent / "noarch").mkdir()
    (folder.parent / "noarch" / "repodata.json").write_text("{}")
    return {
        "PATH": str(tmp_path / "bin"),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "PERDURE_HOME": str(tmp_path / "home"),
        "PERDURE_CONDA_CHANNEL": folder.parent.as_uri(),
    }


async def test_it_is_installed_once_however_many_ask_and_serves_a_fresh_home(environ, tmp_path):
    lines = []
    paths = await asyncio.gather(*(temporal_binary(environ, lines.append) for _ in range(3)))
    assert {path.read_bytes() for path in paths} == {PROGRAM}
    assert lines.count("Installed temporalio-cli") == 1

    shutil.rmtree(tmp_path / "channel")
    assert await temporal_binary(environ | {"PERDURE_HOME": str(tmp_path / "new")}) == paths[0]


async def test_an_install_that_was_cut_short_is_done_again(environ):
    path = await temporal_binary(environ)
    (path.parent.parent / ".installed").unlink()
    path.unlink()
    assert (await temporal_binary(environ)).read_bytes() == PROGRAM


async def test_without_a_cache_folder_it_goes_under_the_home(environ, tmp_path):
    (tmp_path / "cache").write_text("not a folder")
    assert (await temporal_binary(environ)).is_relative_to(tmp_path / "home")


async def test_the_variable_comes_before_path_and_path_before_an_install(environ, tmp_path):
    (tmp_path / "bin").mkdir()
    on_path, chosen = tmp_path / "bin" / "temporal", tmp_path / "mine"
    for file in (on_path, chosen):
        file.touch(0o755)
    assert await temporal_binary(environ) == on_path
    assert await temporal_binary(environ | {"PERDURE_TEMPORAL_BIN": str(chosen)}) == chosen
    with pytest.raises(InvalidConfig, match="PERDURE_TEMPORAL_BIN"):
        await temporal_binary(environ | {"PERDURE_TEMPORAL_BIN": str(tmp_path / "missing")})


async def test_a_failed_install_says_what_else_to_do(environ, tmp_path):
    shutil.rmtree(tmp_path / "channel")
    with pytest.raises(Unavailable, match=r"cannot install temporalio-cli.*TEMPORAL_ADDRESS"):
        await temporal_binary(environ)
