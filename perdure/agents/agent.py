"""The definition of an agent."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from perdure.core.errors import InvalidConfig
from perdure.settings.schema import Budget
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
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,64}", self.name):
            raise InvalidConfig(
                f"{self.name!r} cannot name an agent; use 1 to 64 letters, digits, '.', '_' or '-'"
            )
        for tool in self.tools or ():
            if not isinstance(tool, Tool | str):
                raise InvalidConfig(
                    f'agent "{self.name}" lists {tool!r} as a tool; decorate it with @tool'
                )
