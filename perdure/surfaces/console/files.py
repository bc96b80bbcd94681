"""Serving the console's files. They hold nothing of the project, so they need no token."""

import hashlib
from functools import cache
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response

router = APIRouter(include_in_schema=False)

_FOLDER = Path(__file__).with_name("static")
# Not `mimetypes`, whose answer for .js depends on the machine.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    # A remote image would let a model send what it has read to anyone, in the URL.
    "img-src 'self' blob:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # No string becomes markup, except through the sanitiser.
    "require-trusted-types-for 'script'",
    "trusted-types dompurify",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cross-origin-opener-policy": "same-origin",
    "cache-control": "no-cache",
}


@router.api_route("/", methods=["GET", "HEAD"])
async def console_page(request: Request) -> Response:
    return await console_file("index.html", request)


@router.get("/console/{name:path}")
async def console_file(name: str, request: Request) -> Response:
    if name not in _files():
        raise HTTPException(404)
    body, tag = _files()[name]
    headers = _HEADERS | {"etag": tag}
    if tag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(body, headers=headers, media_type=_MEDIA_TYPES[Path(name).suffix])


@cache
def _files() -> dict[str, tuple[bytes, str]]:
    """Read once, so that an upgrade under a running server cannot mix two versions."""
    paths = (path for path in _FOLDER.rglob("*") if path.suffix in _MEDIA_TYPES)
    bodies = {path.relative_to(_FOLDER).as_posix(): path.read_bytes() for path in paths}
    return {
        name: (body, f'"{hashlib.sha256(body).hexdigest()[:20]}"') for name, body in bodies.items()
    }
