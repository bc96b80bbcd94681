"""Waiting for a conversation to settle, and reading what it was told."""

from perdure.testing import eventually


async def notices(conversation, kind):
    return [m for m in await conversation.messages() if m.role == "notice" and m.kind == kind]


async def idle(conversation):
    async def is_idle():
        return (await conversation.status()).state == "idle"

    await eventually(is_idle)
