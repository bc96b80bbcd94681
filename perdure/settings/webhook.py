"""The webhook's URL and key, which the environment may hold."""

import base64
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from perdure.core.errors import InvalidConfig
from perdure.settings.schema import Settings, WebhookSettings

_SHORTEST_KEY = 24


@dataclass(frozen=True)
class Receiver:
    url: str = field(repr=False)
    key: bytes | None = field(repr=False)
    options: WebhookSettings


def webhook_receiver(settings: Settings) -> Receiver | None:
    """No error quotes the URL, since whoever has a chat service's may post there."""
    if (options := settings.webhook) is None:
        return None
    url = options.url or settings.environ.get(options.url_env or "", "").strip()
    if not _is_url(url):
        source = options.url_env or "webhook.url"
        raise InvalidConfig(f"{source} must hold the webhook's URL, such as https://HOST/PATH")
    secret = settings.environ.get(options.secret_env, "").strip()
    if not secret and options.format == "slack":
        return Receiver(url, None, options)
    if len(key := _decoded(secret)) < _SHORTEST_KEY:
        raise InvalidConfig(
            f"{options.secret_env} must hold the webhook's signing secret, at least "
            f"{_SHORTEST_KEY} bytes in base64; make one with `openssl rand -base64 32`"
        )
    return Receiver(url, key, options)


def _is_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        whole = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return whole and url.isprintable() and " " not in url


def _decoded(secret: str) -> bytes:
    text = secret.removeprefix("whsec_").rstrip("=")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        return b""
