"""Sending encoded requests through the vendors' SDKs.

The SDKs' typed methods walk every message of every request, and build a model from every chunk.
Posting bytes and reading the raw response keeps their transport and leaves out both costs.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import httpx2

from perdure.providers.failures import classify
from perdure.providers.presets import Endpoint

_CONNECT_SECONDS = 15
# The SDKs insist on a key, and would otherwise take the vendor's own from the environment.
_NO_KEY = "unused"


class SdkClient:
    """Slow to make, since it imports an SDK."""

    def __init__(self, endpoint: Endpoint, environ: Mapping[str, str], silence: float) -> None:
        shared: dict[str, Any] = {
            "api_key": endpoint.key or _NO_KEY,
            "base_url": endpoint.base_url,
            "max_retries": 0,
            "timeout": httpx2.Timeout(silence, connect=_CONNECT_SECONDS),
        }
        headers: dict[str, Any] = {"Content-Type": "application/json"}
        self._sdk: Any
        if endpoint.api == "messages":
            import anthropic

            self._sdk = anthropic.AsyncAnthropic(**shared, open_telemetry=False)
            self._errors: Any = anthropic
            owner, omit = "anthropic", anthropic.Omit()
            if endpoint.host_vendor != "anthropic":
                headers["X-Api-Key"] = shared["api_key"]
        else:
            import openai

            self._sdk = openai.AsyncOpenAI(**shared)
            self._errors = openai
            owner, omit = "openai", openai.Omit()  # type: ignore[assignment]
            own = environ if endpoint.name == owner else {}
            headers["OpenAI-Organization"] = own.get("OPENAI_ORG_ID") or omit
            headers["OpenAI-Project"] = own.get("OPENAI_PROJECT_ID") or omit
        if endpoint.name != owner:
            # The SDK adds these to every request, whichever provider it is for.
            for line in os.environ.get(f"{owner.upper()}_CUSTOM_HEADERS", "").splitlines():
                headers.setdefault(line.partition(":")[0].strip(), omit)
            headers["Authorization"] = f"Bearer {shared['api_key']}"
        self._options = {"headers": headers, "follow_redirects": False}

    async def post(self, path: str, body: bytes) -> httpx2.Response:
        """Returns once the headers are in."""
        response: httpx2.Response = await self._sdk.post(
            path, cast_to=httpx2.Response, content=body, stream=True, options=self._options
        )
        return response

    @contextmanager
    def plain_errors(self) -> Iterator[None]:
        """Turn the SDK's errors, from sending or reading, into `ModelError` or httpx's own."""
        try:
            yield
        except self._errors.APIStatusError as error:
            raise classify(error.status_code, error.body, error.response.headers) from None
        except self._errors.APIConnectionError as error:
            cause = error.__cause__
            if not isinstance(cause, httpx2.HTTPError):
                cause = httpx2.TransportError(str(cause or error))
            raise cause from None

    async def aclose(self) -> None:
        await self._sdk.close()
