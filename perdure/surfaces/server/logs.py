"""A long-running process's log: text or JSON lines on stderr, with no secret in it."""

import json
import logging
import re
from collections.abc import Iterable
from datetime import UTC, datetime

from perdure.core.text import printable
from perdure.core.tokens import NAMED_TOKEN_PREFIX
from perdure.settings.schema import Settings
from perdure.tools.environment import secret_names

_SHORTEST_SECRET = 8
_SECRET_SHAPES = (
    rf"{NAMED_TOKEN_PREFIX}[\w-]{{20,}}",
    r"(?<=/callbacks/)[^\s/]+/[^\s/]+/[\w-]+",
    r"(?<=://)[^\s/:@]+:[^\s/@]+(?=@)",
)


def start_logging(settings: Settings, *, secrets: Iterable[str] = ()) -> None:
    known = [*secrets, *(settings.environ.get(name, "") for name in secret_names(settings))]
    handler = logging.StreamHandler()
    handler.setFormatter(LogFormatter(known, as_json=settings.log_format == "json"))
    # Libraries stay at WARNING: at INFO, HTTP clients log every URL.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("perdure").setLevel(logging.INFO)
    logging.captureWarnings(True)


class LogFormatter(logging.Formatter):
    def __init__(self, secrets: Iterable[str], *, as_json: bool) -> None:
        super().__init__()
        longest_first = sorted((secret.strip() for secret in secrets), key=len, reverse=True)
        exact = [re.escape(text) for text in longest_first if len(text) >= _SHORTEST_SECRET]
        self._secret = re.compile("|".join((*exact, *_SECRET_SHAPES)))
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = self._secret.sub("[secret]", super().format(record))
        if self._as_json:
            level = record.levelname.lower()
            return json.dumps({"at": at, "level": level, "logger": record.name, "message": message})
        # Indented, so that text from outside cannot pass for an entry of its own.
        message = printable(message).replace("\n", "\n  ")
        return f"{at} {record.levelname} {record.name}: {message}"
