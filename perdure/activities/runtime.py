"""What activities and the service share in one process."""

import hmac
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from temporalio.client import Client

from perdure.activities.packs import StoredPacks
from perdure.agents.agent import Agent
from perdure.agents.catalog import Catalog
from perdure.core.control import Ref
from perdure.core.conversation import Conversation
from perdure.core.record import short_hash
from perdure.core.secrecy import hide_secrets
from perdure.packs.pack import Pack
from perdure.providers.registry import Models
from perdure.settings.schema import Settings
from perdure.store.store import Store
from perdure.telemetry.metrics import Metrics
from perdure.tools.environment import secret_values


@dataclass
class Runtime:
    settings: Settings
    store: Store
    temporal: Client
    catalog: Catalog
    models: Models
    callback_key: str = field(repr=False)
    search_attributes: bool
    metrics: Metrics = field(default_factory=Metrics)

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

    def job_workflow_id(self, conversation_id: str, task_id: str) -> str:
        return f"{self.workflow_id(conversation_id)}/{task_id}"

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
        """Keep perdure's own keys and tokens out of whatever is about to be stored."""
        return hide_secrets(text, self._secrets)

    @cached_property
    def _secrets(self) -> set[str]:
        return secret_values(self.settings)

    @cached_property
    def packs(self) -> StoredPacks:
        return StoredPacks(self.settings, self.store)

    async def pack(self, digest: str) -> Pack:
        return await self.packs.get(digest)

    async def definition(self, conversation: Conversation) -> tuple[Agent, Pack | None]:
        pack = await self.pack(conversation.pack) if conversation.pack else None
        return self.catalog.agent(conversation.agent, pack), pack
