"""Each conversation's prompt, extended by what is new. It is only a cache."""

import asyncio
from collections.abc import Sequence

from perdure.activities.runtime import Runtime
from perdure.core.conversation import Conversation
from perdure.core.messages import Message, ToolMessage, UserMessage
from perdure.core.prompt import Prompt, ReadFile
from perdure.providers.attachments import read_attachment
from perdure.store.view import View

_KEPT_BYTES = 32 * 1024 * 1024
_PAGE = 200


class Prompts:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._kept: dict[str, Prompt] = {}

    async def of(self, conversation: Conversation, brief_digest: str) -> Prompt:
        model = conversation.active_model
        # Taken out while it grows, so that two attempts in one worker never share it.
        prompt = self._kept.pop(conversation.uid, None)
        if prompt is None or not _still_holds(prompt, conversation, brief_digest):
            facts = self._runtime.models.facts(model)
            prompt = Prompt(model, facts, brief_digest, conversation.summary)
        view = View(self._runtime.store.database, conversation)
        for after in range(prompt.position, conversation.last_position, _PAGE):
            messages = await view.messages(after, min(_PAGE, conversation.last_position - after))
            prompt.extend(messages, await self._files(messages))
        self._kept[conversation.uid] = prompt
        while sum(kept.size for kept in self._kept.values()) > _KEPT_BYTES or len(self._kept) > 500:
            del self._kept[next(iter(self._kept))]
        return prompt

    async def _files(self, messages: Sequence[Message]) -> dict[str, ReadFile]:
        files = {}
        for message in messages:
            if not isinstance(message, UserMessage | ToolMessage):
                continue
            for attachment in message.attachments:
                if (data := await self._runtime.store.blob(attachment.digest)) is not None:
                    read = await asyncio.to_thread(read_attachment, attachment, data)
                    files[attachment.digest] = read
        return files


def _still_holds(prompt: Prompt, conversation: Conversation, brief_digest: str) -> bool:
    return (
        (prompt.model, prompt.brief_digest) == (conversation.active_model, brief_digest)
        and prompt.position <= conversation.last_position
        and conversation.summary in (None, prompt.summary)
    )
