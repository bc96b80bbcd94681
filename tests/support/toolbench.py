"""Calls tools as the worker does, without Temporal."""

import itertools
import os

import psutil

from perdure.settings.schema import Settings
from perdure.tools.builtin import builtin_tools
from perdure.tools.protocol import ToolContext


class Bench:
    def __init__(self, root, environ=None, **settings):
        self.root = root
        self.workspace = root / "project"
        self.workspace.mkdir(exist_ok=True)
        environ = {"PATH": os.environ["PATH"], "PERDURE_HOME": str(root / "state")} | (
            environ or {}
        )
        self.settings = Settings(folder=self.workspace, environ=environ, **settings)
        self.tools = builtin_tools(self.settings)
        self._numbers = itertools.count(1)

    def context(self):
        call_id = f"call_{next(self._numbers)}"
        earlier = self.settings.paths.output / "conversation"
        return ToolContext(
            conversation_id="conversation",
            call_id=call_id,
            idempotency_key=f"key-{call_id}",
            workspace=self.settings.workspace_path,
            task_id="task",
            callback_url="",
            folder=earlier / call_id,
            earlier_output=earlier,
        )

    async def inspect(self, tool, /, **arguments):
        tool = self.tools.get(tool, tool)
        return await tool.inspect(self.context(), tool.parse(arguments))

    async def run(self, tool, context=None, /, **arguments):
        tool, context = self.tools.get(tool, tool), context or self.context()
        parsed = tool.parse(arguments)
        await tool.inspect(context, parsed)
        return await tool.run(context, parsed)

    async def text(self, tool, /, **arguments):
        return (await self.run(tool, **arguments)).text

    def write(self, name, content=""):
        path = self.workspace / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
