"""Writing to one conversation, under its lock. Everything written to a log commits together."""

import json
from dataclasses import asdict
from datetime import datetime
from typing import TypeVar

from perdure.core.calls import Call
from perdure.core.control import Signal
from perdure.core.conversation import Conversation, Input, Turn
from perdure.core.events import LoggedEvent
from perdure.core.messages import Message, ToolMessage, UserMessage
from perdure.core.record import now
from perdure.core.status import AuditRow, Pending
from perdure.core.tasks import Task
from perdure.core.work import Work
from perdure.store.database import Row, Statement, Transaction
from perdure.store.view import View, conversation_body

AnyMessage = TypeVar("AnyMessage", bound=Message)

# The update changes nothing, but locks the row against a removal under way.
_HOLD_BLOB = (
    "INSERT INTO blobs (name, data) VALUES ($1, $2) "
    "ON CONFLICT (name) DO UPDATE SET name = excluded.name WHERE false"
)


def microseconds(at: datetime) -> int:
    return round(at.timestamp() * 1e6)


class Edit:
    """One transaction. It holds writes back until a read or the commit needs them."""

    def __init__(self, transaction: Transaction, row_lock: str) -> None:
        self._transaction = transaction
        self._row_lock = row_lock
        self._held: list[Statement] = []
        self.logs: dict[str, Log] = {}
        self.blobs: dict[str, bytes] = {}

    def write(self, sql: str, *arguments: object) -> None:
        self._held.append((sql, arguments))

    async def flush(self) -> None:
        held, self._held = self._held, []
        if held:
            await self._transaction.write(held)

    async def finish(self) -> None:
        # Conversations share blobs, so these are locked last and in order, or edits could deadlock.
        for name in sorted(self.blobs):
            self.write(_HOLD_BLOB, name, self.blobs[name])
        await self.flush()

    async def fetch(self, sql: str, *arguments: object) -> list[Row]:
        await self.flush()
        return list(await self._transaction.fetch(sql, *arguments))

    async def lock(self, conversation_id: str) -> "Log":
        """Lock a child before its parent, never after, so that no two edits can deadlock."""
        if conversation_id not in self.logs:
            body = await conversation_body(self, conversation_id, self._row_lock)
            self.logs[conversation_id] = Log(self, Conversation.model_validate_json(body), body)
        return self.logs[conversation_id]

    async def lock_caller(self, root_id: str, call_id: str) -> "Log | None":
        """Lock the conversation that made this call. Ids are unique within a root's family."""
        sql = "SELECT conversation FROM calls WHERE root = $1 AND call_id = $2"
        rows = await self.fetch(sql, root_id, call_id)
        return await self.lock(rows[0][0]) if rows else None

    async def create(self, conversation: Conversation) -> "Log | None":
        """None if the id is taken."""
        created = await self.fetch(
            "INSERT INTO conversations "
            "(id, state, needs_run, search, updated_at, body, parent_id, created_at) "
            "VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (id) DO NOTHING RETURNING id",
            *_columns(conversation),
            conversation.parent_id,
            microseconds(conversation.created_at),
        )
        if not created:
            return None
        draft = "INSERT INTO drafts (conversation, uid, request) VALUES ($1, $2, 0)"
        self.write(draft, conversation.id, conversation.uid)
        log = self.logs[conversation.id] = Log(self, conversation)
        return log


def _columns(conversation: Conversation) -> tuple[object, ...]:
    return (
        conversation.id,
        conversation.state,
        int(conversation.needs_run),
        f"{conversation.id} {conversation.agent} {conversation.title or ''}".casefold(),
        microseconds(conversation.updated_at),
        conversation.model_dump_json(),
    )


class Log(View):
    def __init__(self, edit: Edit, conversation: Conversation, body: str = "") -> None:
        super().__init__(edit, conversation)
        self.edit = edit
        self.emitted: list[LoggedEvent] = []
        self.audited: list[AuditRow] = []
        self.done: list[Work] = []
        self.owed: list[Signal] = []
        self.halts = False
        """Set it when the edit may mean that work in flight has to stop."""
        self._as_found = body or conversation.model_dump_json()

    @property
    def turn(self) -> Turn:
        assert self.conversation.open_turn is not None
        return self.conversation.open_turn

    async def lineage(self) -> list["Log"]:
        """This log, then its parent's, and so on to the root's."""
        logs = [self]
        while parent_id := logs[-1].conversation.parent_id:
            logs.append(await self.edit.lock(parent_id))
        return logs

    def _insert(self, table: str, seq: int, body: str) -> None:
        sql = f"INSERT INTO {table} (conversation, seq, body) VALUES ($1, $2, $3)"
        self.edit.write(sql, self.conversation.id, seq, body)

    def append(self, message: AnyMessage) -> AnyMessage:
        conversation = self.conversation
        position = conversation.last_position = conversation.last_position + 1
        # "#" cannot be in a client's id, so ours never clash with theirs.
        placed = {
            "position": position,
            "turn": conversation.turn,
            "id": message.id or f"#{position}",
        }
        stored: AnyMessage = message.model_copy(update=placed)  # type: ignore[assignment]
        if isinstance(message, UserMessage | ToolMessage):
            types = [attachment.media_type for attachment in message.attachments]
            conversation.has_images |= any(kind.startswith("image/") for kind in types)
        self._insert("messages", position, stored.model_dump_json())
        return stored

    def emit(self, event: LoggedEvent) -> None:
        conversation = self.conversation
        conversation.cursor += 1
        event = event.but(
            cursor=conversation.cursor, conversation_id=conversation.id, turn=conversation.turn
        )
        self._insert("events", event.cursor, event.model_dump_json())
        self.emitted.append(event)

    def audit(self, row: AuditRow) -> None:
        self.conversation.last_audit += 1
        self._insert("audit", self.conversation.last_audit, row.model_dump_json())
        self.audited.append(row)

    def signal(self, signal: Signal) -> None:
        """Owe the workflow a signal. It stays in the outbox until Temporal has it."""
        self.owed.append(signal)

    def forgo_signals(self) -> None:
        """For the workflow's own activities, whose results tell it the same."""
        self.owed.clear()

    def put_input(self, entry: Input, task_id: str | None = None) -> None:
        self.edit.write(
            "INSERT INTO inputs (conversation, id, seq, task_id, pending, joins_turn, body) "
            "VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (conversation, id) "
            "DO UPDATE SET pending = excluded.pending, body = excluded.body",
            self.conversation.id,
            entry.id,
            entry.seq,
            task_id,
            int(entry.pending),
            entry.first_turn if entry.message else None,
            entry.model_dump_json(),
        )

    def put_call(self, call: Call) -> None:
        self.edit.write(
            "INSERT INTO calls (root, call_id, conversation, body) VALUES ($1, $2, $3, $4) "
            "ON CONFLICT (root, call_id) DO UPDATE SET body = excluded.body",
            self.conversation.root_id,
            call.call_id,
            self.conversation.id,
            call.model_dump_json(),
        )

    def put_pending(self, request: Pending) -> None:
        """Status reads the conversation's row. This is for counting across the project."""
        self.edit.write(
            "INSERT INTO pending (conversation, call_id, kind, since) VALUES ($1, $2, $3, $4) "
            "ON CONFLICT DO NOTHING",
            request.conversation_id,
            request.call_id,
            request.kind,
            microseconds(request.since),
        )

    def drop_pending(self, call: Call) -> None:
        sql = "DELETE FROM pending WHERE conversation = $1 AND call_id = $2"
        self.edit.write(sql, call.conversation_id, call.call_id)

    def put_task(self, task: Task) -> None:
        """A new task takes its place in line from `last_task`."""
        self.edit.write(
            "INSERT INTO tasks (conversation, task_id, seq, live, body) "
            "VALUES ($1, $2, $3, $4, $5) ON CONFLICT (conversation, task_id) "
            "DO UPDATE SET live = excluded.live, body = excluded.body",
            self.conversation.id,
            task.task_id,
            self.conversation.last_task,
            int(task.live),
            task.model_dump_json(),
        )

    def put_asker(self, asker: str, attempt: int, token: bytes) -> None:
        """An activity of another workflow, to be woken when a turn next ends."""
        self.edit.write(
            "INSERT INTO askers (id, conversation, attempt, token, due) VALUES ($1, $2, $3, $4, 0) "
            "ON CONFLICT (id) DO UPDATE SET attempt = $3, token = $4, due = 0 "
            "WHERE askers.attempt < $3",
            asker,
            self.conversation.id,
            attempt,
            token,
        )

    def release_askers(self) -> None:
        self.edit.write("UPDATE askers SET due = 1 WHERE conversation = $1", self.conversation.id)

    def keep_blob(self, name: str, data: bytes) -> None:
        """Store it once for all conversations. It goes when the last that uses it does."""
        self.edit.blobs[name] = data
        self.edit.write(
            "INSERT INTO blob_uses (conversation, name) VALUES ($1, $2) ON CONFLICT DO NOTHING",
            self.conversation.id,
            name,
        )

    def save(self) -> bool:
        """Write the owed signals, and the conversation's own row if anything in it changed."""
        for signal in self.owed:
            self.conversation.last_signal += 1
            self.edit.write(
                "INSERT INTO outbox (conversation, seq, created_at, name, body) "
                "VALUES ($1, $2, $3, $4, $5)",
                self.conversation.id,
                self.conversation.last_signal,
                microseconds(now()),
                type(signal).__name__,
                json.dumps(asdict(signal)),
            )
        if not self.emitted and self.conversation.model_dump_json() == self._as_found:
            return False
        self.conversation.updated_at = now()
        self.edit.write(
            "UPDATE conversations SET state = $2, needs_run = $3, search = $4, updated_at = $5, "
            "body = $6 WHERE id = $1",
            *_columns(self.conversation),
        )
        return True
