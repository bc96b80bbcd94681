"""A bounded cache for what takes an `await` to make, which `lru_cache` cannot hold."""

from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Recent(Generic[Key, Value]):
    def __init__(self, most: int, make: Callable[[Key], Awaitable[Value]]) -> None:
        self._most, self._make = most, make
        self._kept: dict[Key, Value] = {}

    async def get(self, key: Key) -> Value:
        value = self._kept.pop(key) if key in self._kept else await self._make(key)
        # Another caller may have made it meanwhile, and all should share one.
        value = self._kept.setdefault(key, value)
        if len(self._kept) > self._most:
            del self._kept[next(iter(self._kept))]
        return value
