"""Reaching the server, and putting its failures into words that hold no password."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import asyncpg
from pydantic import SecretStr

from perdure.core.errors import DiskFull, InvalidConfig, Unavailable
from perdure.core.text import one_line

if TYPE_CHECKING:
    Connection = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

ANSWER_SECONDS = 5
"""A server that takes longer over a connection or a read is taken to be down."""
ABANDONED_SECONDS = 10
"""A transaction whose process is silent for so long is rolled back, which frees its locks."""

_FORM = "postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
# The first characters of SQLSTATE codes. Any code in neither list is a bug of ours.
_PASSING = ("08", "25006", "25P03", "25P04", "40", "53", "55", "57", "58")
_REFUSALS = ("28", "3D000", "3F000", "42501")


class Refused(Unavailable):
    """The server is up and says no: a mistake at start-up, and an outage after it."""


class Locked(Unavailable):
    """Another process has held a lock for longer than any live one would."""


class Server:
    def __init__(self, url: SecretStr, schema: str) -> None:
        self.schema = schema
        self._url = SecretStr(_checked(url.get_secret_value()))
        parts = urlsplit(self._url.get_secret_value())
        self.place = f"PostgreSQL at {parts.netloc.rpartition('@')[2]}{parts.path}"

    async def connect(self, *_: object, **__: object) -> Connection:
        try:
            connection = await asyncpg.connect(
                self._url.get_secret_value(), timeout=ANSWER_SECONDS, statement_cache_size=256
            )
        except (ValueError, FileNotFoundError, asyncpg.UndefinedObjectError) as error:
            # A parser's complaint can quote any part of the URL.
            detail = "" if type(error) is ValueError else f" ({one_line(str(error), 200)})"
            raise Refused(f"PERDURE_DATABASE_URL is not usable{detail}; write {_FORM}") from None
        try:
            await connection.execute(self._session(), timeout=ANSWER_SECONDS)
        except BaseException:
            connection.terminate()
            raise
        return connection

    def _session(self) -> str:
        settings: dict[str, Any] = {
            "search_path": f'"{self.schema}"',
            "application_name": f"'{self.schema}'",
            "default_transaction_isolation": "'read committed'",
            "synchronous_commit": "on",
            "idle_in_transaction_session_timeout": ABANDONED_SECONDS * 1000,
            # A little longer, so that whoever waits behind a frozen process gets through.
            "lock_timeout": (ABANDONED_SECONDS + 2) * 1000,
            "tcp_keepalives_idle": 30,
            "tcp_user_timeout": 60_000,
        }
        return "; ".join(f"SET {name} = {value}" for name, value in settings.items())

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except asyncpg.PostgresError as error:
            code, why = error.sqlstate or "", one_line(str(error), 200)
            if code == asyncpg.DiskFullError.sqlstate:
                raise DiskFull(f"the disk of {self.place} is full; make room") from None
            if code == asyncpg.LockNotAvailableError.sqlstate:
                raise Locked(f"a stalled process holds a lock in {self.place}; try again") from None
            if code.startswith(_REFUSALS):
                raise Refused(
                    f"{self.place} refuses: {why}; check PERDURE_DATABASE_URL, and that its user "
                    f'owns the schema "{self.schema}" or may create it'
                ) from None
            if code.startswith(_PASSING):
                raise self.outage(why) from None
            raise
        except TimeoutError:
            raise self.outage("it did not answer in time") from None
        except (OSError, asyncpg.TargetServerAttributeNotMatched) as error:
            raise self.outage(one_line(str(error), 200)) from None
        except (asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
            if isinstance(error, ValueError):
                raise  # An argument of the wrong type.
            raise self.outage("the connection was lost") from None

    def outage(self, why: str) -> Unavailable:
        return Unavailable(f"cannot use {self.place} ({why}); try again when it is back")


def _checked(url: str) -> str:
    # SQLAlchemy's spelling names a driver, as in postgresql+asyncpg://.
    url, found = re.subn(r"(?i)^postgres(ql)?(\+\w+)?://", "postgresql://", url.strip())
    if not found:
        raise InvalidConfig(f"PERDURE_DATABASE_URL must look like {_FORM}; unset it to use SQLite")
    try:
        # Otherwise part of the password would be taken for the host, and shown as that.
        sound = url.count("@") == urlsplit(url).netloc.count("@") <= 1
    except ValueError:
        sound = False
    if not sound:
        raise InvalidConfig(
            "PERDURE_DATABASE_URL is ambiguous; percent-encode any of @ / ? # [ ] in its user "
            "name and password (@ is %40)"
        )
    return url
