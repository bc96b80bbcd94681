"""The background server's process. `spawning` starts it and reads its reports."""

import asyncio
import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from perdure.core.errors import PerdureError
from perdure.settings.loading import load_settings
from perdure.settings.trust import untrusted
from perdure.surfaces.server.registry import Listing
from perdure.surfaces.server.serve import serve_holding
from perdure.surfaces.server.spawning import distrust


def main(pipe: int, launch_lock: int) -> int:
    for descriptor in (pipe, launch_lock):
        os.set_inheritable(descriptor, False)
    reports, lock = os.fdopen(pipe, "wb", buffering=0), os.fdopen(launch_lock, "ab")

    def report(**entry: object) -> None:
        # The command that started us may have gone, and after `ready` nobody listens.
        with suppress(OSError, ValueError):
            reports.write(json.dumps(entry).encode() + b"\n")

    def ready(listing: Listing) -> None:
        report(ready=listing._asdict())
        reports.close()

    try:
        settings = load_settings(Path.cwd())
        # The file may have changed since the command asked about it.
        if requests := untrusted(settings):
            raise distrust(settings.paths, requests)
        asyncio.run(
            serve_holding(
                lock,
                settings,
                background=True,
                on_listed=ready,
                on_progress=lambda text: report(progress=text),
            )
        )
    except PerdureError as error:
        print(error, file=sys.stderr)
        report(error={"code": error.code, "message": error.message})
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
