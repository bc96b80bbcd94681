"""The packs that a project has been given, by digest, and which of them it trusts."""

import asyncio
import re

from perdure.core.errors import InvalidMobpack
from perdure.core.text import one_line
from perdure.packs.pack import Pack, read_pack
from perdure.settings.schema import Settings
from perdure.store.log import PUT_BLOB, Edit
from perdure.store.schema import SET_FACT
from perdure.store.store import Store

BY_AN_ADMIN = "admin"
BY_NOBODY = ""
_KEPT = 16


class StoredPacks:
    """A pack is vouched for by an admin, by a signer's public key, or by nobody."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self._store = store
        # A key counts only while the settings have it, so removing a signer takes effect.
        self._vouchers = {BY_AN_ADMIN, *map(str.lower, settings.trusted_signers.values())}
        self._kept: dict[tuple[str, bool], Pack] = {}

    async def get(self, digest: str) -> Pack:
        if not re.fullmatch(r"[0-9a-f]{64}", digest):
            raise _missing(digest)
        # Asked each time, since another process may have given or withdrawn trust.
        safe = not await self.is_trusted(digest)
        if pack := self._kept.get((digest, safe)):
            return pack
        pack = await asyncio.to_thread(read_pack, await self.archive(digest), safe=safe)
        if len(self._kept) >= _KEPT:
            del self._kept[next(iter(self._kept))]
        return self._kept.setdefault((digest, safe), pack)

    async def archive(self, digest: str) -> bytes:
        if (data := await self._store.blob(f"pack:{digest}")) is None:
            raise _missing(digest)
        return data

    async def is_trusted(self, digest: str) -> bool:
        return await self._voucher(digest) in self._vouchers

    async def is_distrusted(self, digest: str) -> bool:
        """An admin has put safe mode back, which no signature may undo."""
        return await self._voucher(digest) == BY_NOBODY

    async def _voucher(self, digest: str) -> str | None:
        return await self._store.fact(f"pack-voucher:{digest}")

    @staticmethod
    def keep(edit: Edit, pack: Pack, voucher: str | None) -> None:
        """With no voucher, whoever vouched for the same digest before still does."""
        edit.write(PUT_BLOB, f"pack:{pack.digest}", pack.to_bytes())
        if voucher is not None:
            edit.write(SET_FACT, f"pack-voucher:{pack.digest}", voucher)


def _missing(digest: str) -> InvalidMobpack:
    return InvalidMobpack(f'no pack has the digest "{one_line(digest, 70)}"; upload it')
