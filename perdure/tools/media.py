"""Telling images and PDFs by their first bytes, since names and labels are often wrong."""

import re

_SIGNATURES = {
    rb"\x89PNG\r\n\x1a\n": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8[79]a": "image/gif",
    rb"(?s)RIFF....WEBP": "image/webp",
    rb"%PDF-\d": "application/pdf",
}


def media_type_of(data: bytes) -> str | None:
    return next((kind for start, kind in _SIGNATURES.items() if re.match(start, data)), None)
