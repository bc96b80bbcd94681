"""Finding the programs that perdure runs, and installing one that is missing."""

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from perdure.core import limits
from perdure.core.errors import InvalidConfig, Unavailable
from perdure.core.record import short_hash
from perdure.core.text import one_line
from perdure.settings.project import Project
from perdure.workers.locks import file_lock

OnProgress = Callable[[str], None]
TEMPORAL_PACKAGE = "temporalio-cli >=1.7,<2"


async def temporal_binary(
    environ: Mapping[str, str], on_progress: OnProgress | None = None
) -> Path:
    """`PERDURE_TEMPORAL_BIN`, then PATH, then conda-forge's package, then the SDK's download."""
    if found := find_temporal(environ):
        return found
    try:
        return await conda_install(TEMPORAL_PACKAGE, environ, on_progress) / "bin" / "temporal"
    except Unavailable as error:
        # Whoever names a mirror does not want downloads from anywhere else.
        mirrored = environ.get("PERDURE_CONDA_CHANNEL")
        if not mirrored and (downloaded := await _download_with_sdk(environ, on_progress)):
            return downloaded
        raise Unavailable(
            f"{error}. Check the network, or install the Temporal CLI yourself and put it on PATH "
            "or in PERDURE_TEMPORAL_BIN, or set TEMPORAL_ADDRESS to a server that is running"
        ) from None


def find_temporal(environ: Mapping[str, str]) -> Path | None:
    """The binary that would be used, if none has to be installed."""
    path = environ.get("PATH", os.defpath)
    if chosen := environ.get("PERDURE_TEMPORAL_BIN"):
        if found := shutil.which(Path(chosen).expanduser(), path=path):
            return Path(found).absolute()
        raise InvalidConfig(
            f"PERDURE_TEMPORAL_BIN is {chosen!r}, which is not an executable file; "
            "correct it, or unset it to let perdure install Temporal"
        )
    if found := shutil.which("temporal", path=path):
        return Path(found).absolute()
    prefix = _prefix(TEMPORAL_PACKAGE, environ)
    if _is_installed(prefix):
        return prefix / "bin" / "temporal"
    return _downloaded(environ)


async def conda_install(
    spec: str, environ: Mapping[str, str], on_progress: OnProgress | None = None
) -> Path:
    """Install a conda-forge package, once for each user, and return the folder that has `bin`."""
    prefix = _prefix(spec, environ)
    if _is_installed(prefix):
        return prefix
    report = on_progress or (lambda line: None)
    channel = environ.get("PERDURE_CONDA_CHANNEL") or "conda-forge"
    report(f"Installing {_name(spec)} into {prefix} (once)")
    try:
        async with file_lock(prefix.with_name(f"{prefix.name}.lock")):
            if not _is_installed(prefix):
                await _install(spec, channel, prefix, report)
    except Exception as error:  # rattler's errors have no common base.
        raise Unavailable(f"cannot install {_name(spec)}: {one_line(str(error), 300)}") from error
    return prefix


async def _install(spec: str, channel: str, prefix: Path, report: OnProgress) -> None:
    import rattler

    shutil.rmtree(prefix, ignore_errors=True)
    downloads = prefix.parent / "downloads"
    records = await rattler.solve(
        [channel],
        [spec],
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    report(f"Downloading {sum(record.size or 0 for record in records) / limits.MIB:.0f} MB")
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
    (prefix / ".installed").touch()
    report(f"Installed {_name(spec)}")


async def _download_with_sdk(
    environ: Mapping[str, str], on_progress: OnProgress | None
) -> Path | None:
    from temporalio.testing import WorkflowEnvironment

    if on_progress:
        on_progress("Trying Temporal's own download instead")
    folder = _cache(environ) / "temporal-sdk"
    folder.mkdir(exist_ok=True)
    with suppress(RuntimeError):
        # Starting a server is the only way to make the SDK fetch its binary.
        server = await WorkflowEnvironment.start_local(download_dest_dir=str(folder))
        await server.shutdown()
    return _downloaded(environ)


def _downloaded(environ: Mapping[str, str]) -> Path | None:
    files = sorted((_cache(environ) / "temporal-sdk").glob("temporal*"), reverse=True)
    whole = (file for file in files if file.suffix != ".downloading")
    return next((file for file in whole if os.access(file, os.X_OK)), None)


def _name(spec: str) -> str:
    return spec.replace("=", " ").split()[0].rstrip("<>~!")


def _prefix(spec: str, environ: Mapping[str, str]) -> Path:
    return _cache(environ) / f"{_name(spec)}-{short_hash(spec, length=8)}"


def _is_installed(prefix: Path) -> bool:
    return (prefix / ".installed").exists() and any((prefix / "bin").glob("*"))


def _cache(environ: Mapping[str, str]) -> Path:
    """The user's cache folder, so that a fresh `PERDURE_HOME` downloads nothing again."""
    from platformdirs import user_cache_path

    chosen = environ.get("XDG_CACHE_HOME")
    usual = Path(chosen, "perdure") if chosen else user_cache_path("perdure")
    folders = (usual, Project(Path(), environ).home / "cache")
    for folder in folders:
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    raise InvalidConfig(
        f"cannot write to {folders[0]} or {folders[1]}; set PERDURE_HOME to a writable folder"
    )
