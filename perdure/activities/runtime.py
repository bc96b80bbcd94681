"""What activities and the service share in one process."""

import hmac
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from temporalio.client import Client

from perdure.agents.agent import Agent
from perdure.agents.catalog import Catalog
from perdure.core.control import Ref
from perdure.core.conversation import Conversation
from perdure.core.errors import InvalidMobpack
from perdure.core.record import short_hash
from perdure.core.text import one_line
from perdure.packs.pack import Pack, read_pack
from perdure.providers.registry import Models
from perdure.settings.schema import Settings
from perdure.store.store import Store
from perdure.tools.environment import secret_names

_PACKS_KEPT = 16


@dataclass
class Runtime:
    settings: Settings
    store: Store
    temporal: Client
    catalog: Catalog
    models: Models
    callback_key: str = field(repr=False)
    search_attributes: bool
    _packs: dict[str, Pack] = field(default_factory=dict, repr=False)

    @cached_property
    def name(self) -> str:
        return self.settings.name

    @property
    def task_queue(self) -> str:
        return f"perdure-{self.name}"

    def host_queue(self, host: str) -> str:
        return f"{self.task_queue}@{host}"

    def model_queue(self, model: str) -> str | None:
        """A provider with a rate limit has a queue of its own, which Temporal paces."""
        provider = model.partition(":")[0]
        limited = self.settings.providers.get(provider)
        return f"{self.task_queue}:{provider}" if limited and limited.requests_per_minute else None

    def workflow_id(self, conversation_id: str) -> str:
        return f"{self.name}/{conversation_id}"

    def schedule_id(self, name: str) -> str:
        return f"{self.name}/schedule/{name}"

    @cached_property
    def host(self) -> str:
        # SQLite means one machine, which stays the same one when its name changes.
        shared = self.settings.database_url or "host" in self.settings.model_fields_set
        return self.settings.host if shared else "local"

    @cached_property
    def workspace(self) -> Path:
        return self.settings.workspace_path

    @cached_property
    def output(self) -> Path:
        return self.settings.paths.output

    def call_folder(self, ref: Ref, call_id: str) -> Path:
        # The hash keeps ids that differ only in case apart, on disks that ignore case.
        return self.output / ref.uid / f"{call_id}-{short_hash(call_id, length=4)}"

    def callback_secret(self, ref: Ref, task_id: str) -> str:
        subject = f"{ref.uid}/{task_id}".encode()
        return hmac.new(self.callback_key.encode(), subject, "sha256").hexdigest()[:40]

    async def callback_url(self, ref: Ref, task_id: str) -> str:
        # A worker has no address of its own to give, so the API leaves its one in the store.
        base = self.settings.public_url or await self.store.fact("api_url") or ""
        secret = self.callback_secret(ref, task_id)
        return f"{base.rstrip('/')}/callbacks/{ref.conversation_id}/{task_id}/{secret}"

    def redact(self, text: str) -> str:
        """Keep perdure's own keys out of whatever is about to be stored."""
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        return text

    @cached_property
    def _secrets(self) -> list[str]:
        environ = self.settings.environ
        values = {environ[name] for name in secret_names(self.settings)}
        # A short one is a placeholder such as "none", and replacing it would mangle plain text.
        return sorted((value for value in values if len(value) >= 12), key=len, reverse=True)

    async def pack(self, digest: str) -> Pack:
        if digest not in self._packs:
            data = None
            if re.fullmatch(r"[0-9a-f]{64}", digest):
                data = await self.store.blob(f"pack:{digest}")
            if data is None:
                raise InvalidMobpack(f'no pack has the digest "{one_line(digest, 70)}"; upload it')
            trusted = await self.store.blob(f"pack-trusted:{digest}") is not None
            if len(self._packs) >= _PACKS_KEPT:
                del self._packs[next(iter(self._packs))]
            self._packs[digest] = read_pack(data, safe=not trusted)
        return self._packs[digest]

    async def definition(self, conversation: Conversation) -> tuple[Agent, Pack | None]:
        pack = await self.pack(conversation.pack) if conversation.pack else None
        return self.catalog.agent(conversation.agent, pack), pack
