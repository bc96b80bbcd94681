"""Request bodies: bounded, and clean before anything else sees them."""

import asyncio
import json
import math
from typing import Any

from fastapi import Request

from perdure.core import limits
from perdure.core.errors import InvalidRequest, TooLarge
from perdure.core.text import clean

SILENCE_SECONDS = 60


async def read_body(request: Request, limit: int = limits.REQUEST_BYTES) -> bytes:
    """Refuses on the declared length where there is one, before any of the body is read."""
    too_large = TooLarge(
        f"the body is over this route's limit of {limit / limits.MIB:g} MiB; send less at a time"
    )
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise InvalidRequest("the body has a Content-Encoding; send it as it is")
    body = bytearray()
    try:
        async with asyncio.timeout(SILENCE_SECONDS) as silence:
            async for chunk in request.stream():
                if len(body) + len(chunk) > limit:
                    raise too_large
                body += chunk
                silence.reschedule(asyncio.get_running_loop().time() + SILENCE_SECONDS)
    except TimeoutError:
        raise InvalidRequest(f"the body stopped arriving for {SILENCE_SECONDS} s") from None
    return bytes(body)


def parse_json(body: bytes) -> Any:
    """An empty body is an empty object. NUL and lone surrogates are replaced."""
    # Counting is far quicker than parsing, and the longest message has fewer commas than this.
    if body.count(b",") > 2 * limits.MESSAGE_BYTES:
        raise _too_many_values()
    try:
        document = json.loads(body if body.strip() else b"{}")
    except RecursionError:
        raise _too_deep() from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise InvalidRequest(f"the body is not JSON: {error.msg} ({place})") from None
    except UnicodeDecodeError:
        raise InvalidRequest("the body is not JSON in UTF-8") from None
    except ValueError:
        raise InvalidRequest("the body has a number with too many digits") from None
    return _Cleaner().cleaned(document, depth=1)


class JsonRequest(Request):
    """A request whose body has been read and parsed, for FastAPI to validate.

    It is JSON whatever its Content-Type, so that `curl -d` works. That opens nothing to forged
    forms, because no route trusts a cookie.
    """

    def __init__(self, request: Request, body: bytes) -> None:
        headers = [(b"content-type", b"application/json"), *request.scope["headers"]]
        super().__init__({**request.scope, "headers": headers}, request.receive)
        self._json = parse_json(body)
        self._body = body or b"{}"


class _Cleaner:
    def __init__(self) -> None:
        self._values = 0

    def cleaned(self, value: Any, depth: int) -> Any:
        self._values += 1
        if self._values > limits.JSON_VALUES:
            raise _too_many_values()
        if isinstance(value, dict | list) and depth > limits.JSON_DEPTH:
            raise _too_deep()
        match value:
            case str():
                return clean(value)
            case dict():
                return {clean(key): self.cleaned(item, depth + 1) for key, item in value.items()}
            case list():
                return [self.cleaned(item, depth + 1) for item in value]
            case float() if not math.isfinite(value):
                raise InvalidRequest("the body has NaN or an infinite number, which JSON lacks")
        return value


def _too_deep() -> InvalidRequest:
    return InvalidRequest(f"the body nests more than {limits.JSON_DEPTH} levels deep; flatten it")


def _too_many_values() -> TooLarge:
    return TooLarge(f"the body has more than {limits.JSON_VALUES:,} JSON values; send fewer")
