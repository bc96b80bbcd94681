"""Whether a background server still runs what a command would start now.

The server records the files and variables that it depends on, so that a command can compare
them without loading settings. Values are recorded only as hashes.
"""

import hashlib
import re
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

_CONNECTION = re.compile(
    r"(OPENAI|ANTHROPIC|GEMINI|OPENROUTER|DEEPSEEK|GROQ|AZURE_OPENAI|TEMPORAL|OTEL)_\w+"
    r"|GOOGLE_API_KEY|OLLAMA_HOST|PERDURE_(DATABASE_URL|WEBHOOK_SECRET|TEMPORAL_BIN)"
)
_KEY = re.compile(r"\w*(KEY|TOKEN|SECRET)\w*")


def take(
    files: Iterable[Path],
    environ: Mapping[str, str],
    *,
    setting_variables: Iterable[str],
    key_variables: Iterable[str],
    loaded_at: float,
) -> dict[str, Any]:
    """A file saved since `loaded_at` may have been read before or after, so it is stale."""
    names = {"settings": sorted(setting_variables), "keys": sorted(key_variables)}
    return {
        **names,
        "files": {
            str(file): "unsure" if _saved_since(loaded_at, file) else _hash_of_file(file)
            for file in files
        },
        "variables": _hashed(environ, names),
        "install": _install(),
    }


def missing_variables(fingerprint: Mapping[str, Any], environ: Mapping[str, str]) -> list[str]:
    """What the server has and this shell merely lacks, which a new server must keep.

    A vendor's variables go together. If the shell sets one of them differently, or has the key,
    none is kept: an old key must not go to a new URL, nor a new key to an old one.
    """
    theirs, ours = fingerprint["variables"], _hashed(environ, fingerprint)
    settings = set(fingerprint["settings"])
    spoken_for = {
        _family(name)
        for name, value in ours.items()
        if value != theirs.get(name) or _KEY.fullmatch(name)
    }
    absent = sorted(theirs.keys() - ours.keys())
    keys = [
        name
        for name in absent
        if name not in settings and (name in fingerprint["keys"] or _family(name) not in spoken_for)
    ]
    # A shell without the keys was not set up for this project, so its silence about the model
    # and the rest means nothing. A wider mode is never kept on such a guess.
    unsaid = [name for name in absent if name in settings and name != "PERDURE_MODE"]
    return keys + unsaid if keys else []


def is_current(fingerprint: Mapping[str, Any], environ: Mapping[str, str]) -> bool:
    kept = missing_variables(fingerprint, environ)
    theirs = {name: value for name, value in fingerprint["variables"].items() if name not in kept}
    return (
        fingerprint["install"] == _install()
        and theirs == _hashed(environ, fingerprint)
        and all(_hash_of_file(Path(file)) == was for file, was in fingerprint["files"].items())
    )


def _hashed(environ: Mapping[str, str], names: Mapping[str, Any]) -> dict[str, str]:
    named = {*names["settings"], *names["keys"]}
    return {
        name: hashlib.sha256(value.encode(errors="surrogateescape")).hexdigest()
        for name, value in environ.items()
        if value and (name in named or _CONNECTION.fullmatch(name))
    }


def _family(name: str) -> str:
    return name if name.startswith("PERDURE_") else name.partition("_")[0]


def _hash_of_file(file: Path) -> str | None:
    try:
        return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else None
    except OSError:
        return None


def _saved_since(moment: float, file: Path) -> bool:
    try:
        return moment <= file.stat().st_mtime <= time.time()
    except OSError:
        return False


def _install() -> int:
    """Changes when perdure is upgraded."""
    return Path(__file__).stat().st_mtime_ns
