"""Words for telling what happened in a conversation."""

import psutil
from temporalio.client import WorkflowExecutionStatus

from perdure.testing import eventually


async def settled(conversation):
    """Wait until it is idle with no live task, and return that status."""
    return await reaches(
        conversation, lambda s: s.state == "idle" and not any(task.live for task in s.tasks)
    )


async def idle(conversation):
    return await reaches(conversation, lambda status: status.state == "idle")


async def asked(conversation):
    """Wait until a call waits for a person, and return the request."""
    return (await reaches(conversation, lambda status: status.pending)).pending[0]


async def reaches(conversation, condition):
    async def status_if_so():
        status = await conversation.status()
        assert condition(status), status
        return status

    return await eventually(status_if_so)


async def event_types(conversation):
    return [event.type for event in await conversation.log()]


async def events_of(conversation, kind):
    return [event for event in await conversation.log() if event.type == kind]


async def emitted(conversation, kind):
    """Wait for an event of this type, and return the last one."""
    return (await eventually(lambda: events_of(conversation, kind)))[-1]


async def results(conversation):
    return [message for message in await conversation.messages() if message.role == "tool"]


async def notifications(conversation):
    return [m for m in await conversation.messages() if m.role == "user" and m.simulated]


async def workflow_of(perdure, conversation):
    return perdure.temporal.get_workflow_handle((await conversation.status()).workflow_id)


async def run_closed(perdure, conversation):
    handle = await workflow_of(perdure, conversation)

    async def is_closed():
        return (await handle.describe()).status == WorkflowExecutionStatus.COMPLETED

    await eventually(is_closed)


async def pid_in(path):
    """Wait for a command to write its process id to this file."""
    return int(await eventually(lambda: path.exists() and path.read_text().strip()))


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def until_file(name):
    """A shell command that waits for the test to create a file in the workspace."""
    return f"until [ -e {name} ]; do sleep 0.02; done"


async def notices(conversation, kind):
    return [m for m in await conversation.messages() if m.role == "notice" and m.kind == kind]
