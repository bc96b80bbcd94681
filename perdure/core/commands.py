"""Whether a shell command is covered by `allow_commands`.

Only the plainest commands are understood: one program and its words. Anything else is not
allowed, which means that a person is asked.
"""

import re
import shlex
from collections.abc import Collection, Sequence

# Inside double quotes, bash and shlex agree about every escape but those of $ and `.
_PLAIN = re.compile(r"""(?:[^;&|<>(){}$`\\'"]|\\.|'[^']*'|"(?:[^$`\\"]|\\[^$`])*+")*+""")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:[^\\"]|\\.)*+\"""")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_COMMENT = re.compile(r"(?:^|[ \t])#")
_GLOB = re.compile(r"[*?\[]")

_PYTHON = re.compile(r"(?:i?python|pypy)[\d.]*[dtw]?")
_INTERPRETER = re.compile(
    rf"{_PYTHON.pattern}|(?:(?:ba|da|z|k|c|tc|a|fi|pw)?sh|node|nodejs|deno|bun|tsx|ts-node"
    r"|perl|ruby|php|lua|luajit|rscript|julia|elixir|groovy|osascript|tclsh|expect)[\d.]*"
)
_TAKES_ONLY_CODE = {"eval", "trap", "awk", "gawk", "mawk", "nawk"}
_CODE_MODULES = {"timeit", "pdb", "code"}
_HARMLESS_OPTIONS = {"--version", "--help", "--test", "-u", "-V", "-O"}


def is_allowed(command: str, allow_commands: Collection[str]) -> bool:
    words = words_of(command)
    if not words:
        return False
    for entry in allow_commands:
        leading = words_of(entry)
        if not leading or words[: len(leading)] != leading:
            continue
        if _has_glob(entry):
            continue  # What it would run depends on the files that happen to exist.
        if words == leading or not _may_run_inline_code(words, len(leading), _has_glob(command)):
            return True
    return False


def words_of(command: str) -> list[str] | None:
    """The words of one simple command, or None if bash would see anything more in the text."""
    if _CONTROL.search(command) or not _PLAIN.fullmatch(command):
        return None
    if _COMMENT.search(_QUOTED.sub("x", command)):
        return None
    return shlex.split(command)


def _has_glob(command: str) -> bool:
    return bool(_GLOB.search(_QUOTED.sub("x", command)))


def _may_run_inline_code(words: Sequence[str], listed: int, has_glob: bool) -> bool:
    """Every word is tried as the program, because of wrappers such as `uv run` and `env`."""
    for index, word in enumerate(words):
        program = word.rpartition("/")[2].lower()
        if program in _TAKES_ONLY_CODE and index + 1 < len(words):
            return True
        if _INTERPRETER.fullmatch(program) and not _runs_a_file(
            program, words[index + 1 :], listed - index - 1, has_glob
        ):
            return True
    return False


def _runs_a_file(program: str, arguments: Sequence[str], listed: int, has_glob: bool) -> bool:
    """Interpreters have too many ways to take code to name them, so any unknown option counts."""
    may_be_a_value = False
    for index, word in enumerate(arguments):
        if word == "eval" or word.startswith("data:") or (has_glob and _GLOB.search(word)):
            return False  # A glob could match a file named "-c".
        if word == "-m" and _PYTHON.fullmatch(program):
            return not _CODE_MODULES.intersection(arguments[index + 1 : index + 2])
        if word in _HARMLESS_OPTIONS:
            continue
        if word.startswith(("-", "+")):
            if index + 1 >= listed:
                return False  # The setting does not spell out both the option and its value.
            may_be_a_value = True
        elif may_be_a_value and index < listed and "." not in word:
            may_be_a_value = False
        else:
            return True
    return True
