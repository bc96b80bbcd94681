"""Host and Origin checks, which keep other sites' pages away from a server on this machine."""

import ipaddress
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from perdure.core.errors import Forbidden
from perdure.core.text import one_line
from perdure.settings.schema import Settings
from perdure.surfaces.http.errors import response_for

# An orchestrator probes by whatever name it likes, and these say nothing about the project.
_PROBES = ("/healthz", "/readyz")


class OriginGuard:
    def __init__(self, app: ASGIApp, settings: Settings, bound_host: str) -> None:
        public = [settings.public_url] if settings.public_url else []
        names = ("localhost", "*.localhost", bound_host, *public, *settings.allowed_hosts)
        self._hosts = {_host_name(name) for name in names} - {""}
        self._origins = {_origin(url) for url in (*public, *settings.allowed_origins)} - {""}
        self._app = app
        if settings.allowed_origins:
            self._app = CORSMiddleware(
                app,
                allow_origins=self._origins,
                allow_methods=("GET", "POST", "PATCH", "DELETE"),
                allow_headers=("*",),
                allow_private_network=True,
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["path"] in _PROBES else self._refusal(Headers(scope=scope))
        await (response_for(refusal) if refusal else self._app)(scope, receive, send)

    def _refusal(self, headers: Headers) -> Forbidden | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        name = _host_name(host)
        # DNS rebinding needs a name, so an address is always safe.
        if not (_is_address(name) or any(fnmatchcase(name, known) for known in self._hosts)):
            return Forbidden(
                f'this server does not answer to the host "{one_line(host, 80)}"; '
                "add it to allowed_hosts"
            )
        allowed = {_origin(f"http://{host}"), _origin(f"https://{host}"), *self._origins} - {""}
        if origin is not None and "*" not in allowed and _origin(origin) not in allowed:
            return Forbidden(
                f'pages from "{one_line(origin, 80)}" may not call this server; '
                "add that origin to allowed_origins"
            )
        return None


def _host_name(host_or_url: str) -> str:
    try:
        url = urlsplit(host_or_url if "://" in host_or_url else f"//{host_or_url}")
    except ValueError:
        return ""
    return (url.hostname or "").rstrip(".")


def _origin(url: str) -> str:
    """As a browser writes it: lower case, with no path and no default port."""
    if url == "*":
        return url
    try:
        parts = urlsplit(url.lower())
    except ValueError:
        return ""
    default_port = {"http": ":80", "https": ":443"}.get(parts.scheme, "")
    return f"{parts.scheme}://{parts.netloc.removesuffix(default_port)}" if parts.netloc else ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
