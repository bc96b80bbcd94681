"""The hook that keeps private text out of recordings."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Redactor:
    function: Callable[[str], str]

    def __call__(self, text: str) -> str:
        return self.function(text)


def redactor(function: Callable[[str], str]) -> Redactor:
    """In a tool module, marks a function that every text passes through before it is recorded."""
    return Redactor(function)
