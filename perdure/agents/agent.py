"""The definition of an agent."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from fnmatch import fnmatchcase

from perdure.core.errors import InvalidConfig
from perdure.settings.checking import check
from perdure.settings.documents import DocumentError
from perdure.settings.schema import AgentSettings, Budget
from perdure.tools.protocol import Tool


@dataclass(frozen=True)
class Agent:
    """Instructions, a model, tools and limits. What is left as None comes from the settings."""

    name: str
    _: KW_ONLY
    instructions: str = ""
    description: str = ""
    """Tells an agent that could delegate to this one what it is for."""
    model: str | None = None
    tools: Sequence[Tool | str] | None = None
    """Tools, or their names, in which `*` matches anything. None means all of the project's."""
    variant: str | None = None
    """Reasoning effort."""
    max_tokens: int | None = None
    temperature: float | None = None
    max_iterations: int | None = None
    fallback_models: Sequence[str] | None = None
    budget: Budget | None = None
    """Holds as well as the project's budget."""
    read_only: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and re.fullmatch(r"[A-Za-z0-9._-]{1,64}", self.name)):
            raise InvalidConfig(
                f"{self.name!r} cannot name an agent; use 1 to 64 letters, digits, '.', '_' or '-'"
            )
        # The same rules as for an agent in perdure.toml.
        values = {key: getattr(self, key) for key in AgentSettings.model_fields if key != "tools"}
        try:
            checked = check(AgentSettings, values)
        except DocumentError as error:
            raise InvalidConfig(f'agent "{self.name}": {error}') from None
        for key in values:
            object.__setattr__(self, key, getattr(checked, key))
        object.__setattr__(self, "tools", self._checked_tools())

    def lists(self, tool_name: str) -> bool:
        return self.tools is None or any(
            fnmatchcase(tool_name, tool) if isinstance(tool, str) else tool.spec.name == tool_name
            for tool in self.tools
        )

    def _checked_tools(self) -> tuple[Tool | str, ...] | None:
        given: object = self.tools
        if self.tools is None:
            return None
        alone = isinstance(given, str) or callable(given)
        tools = []
        for tool in [given] if alone else self.tools:
            if isinstance(tool, Agent):
                raise InvalidConfig(
                    f'agent "{self.name}" lists the agent "{tool.name}" as a tool; '
                    'list "background_*", which lets it start any agent as a subagent'
                )
            if not isinstance(tool, Tool | str):
                raise InvalidConfig(
                    f'agent "{self.name}" lists {getattr(tool, "__name__", tool)!r} as a tool; '
                    "decorate it with @tool"
                )
            tools.append(tool)
        return tuple(tools)
