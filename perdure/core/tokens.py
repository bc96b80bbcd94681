"""What a named token looks like."""

import hashlib

NAMED_TOKEN_PREFIX = "pdt_"
"""Lets logs and secret scanners recognise one."""


def hash_of(token: str) -> str:
    # A token is 256 random bits, so a slow or salted hash would add nothing.
    return hashlib.sha256(token.encode()).hexdigest()
