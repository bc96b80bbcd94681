"""The tools that every project has."""

from perdure.settings.schema import Settings
from perdure.tools.protocol import Tool
from perdure.tools.reading import read_file_tool
from perdure.tools.searching import grep_tool, list_files_tool
from perdure.tools.shell import Bash
from perdure.tools.writing import EditFile, WriteFile


def builtin_tools(settings: Settings) -> dict[str, Tool]:
    tools = (
        read_file_tool(settings),
        list_files_tool(settings),
        grep_tool(settings),
        WriteFile(settings),
        EditFile(settings),
        Bash(settings),
    )
    return {tool.spec.name: tool for tool in tools}
