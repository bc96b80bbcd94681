"""Where a project keeps its state. Quick commands import this, so it imports little."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path


class Project:
    def __init__(self, folder: Path, environ: Mapping[str, str]) -> None:
        self.folder = folder.resolve()
        self.home = _home(environ)
        label = re.sub(r"[^a-z0-9]+", "-", self.folder.name.lower()).strip("-")[:24] or "project"
        self.name = f"{label}-{hashlib.sha256(bytes(self.folder)).hexdigest()[:8]}"
        self.settings_file = self.folder / "perdure.toml"
        self.state = self.home / "projects" / self.name
        self.database = self.state / "perdure.db"
        self.output = self.state / "output"

    def make_state(self) -> Path:
        self.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.state


def _home(environ: Mapping[str, str]) -> Path:
    if home := environ.get("PERDURE_HOME"):
        return Path(home).expanduser().resolve()
    from platformdirs import user_data_path

    return user_data_path("perdure")
