"""The entry point of `perdure` and `python -m perdure`."""

import sys

from perdure.surfaces.cli.app import dispatch
from perdure.surfaces.cli.entry import guarded


def main() -> None:
    sys.exit(guarded(lambda: dispatch(sys.argv[1:]), as_json="--json" in sys.argv))


if __name__ == "__main__":
    main()
