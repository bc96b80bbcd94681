"""Importing the project's tool modules."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from perdure.core.errors import InvalidConfig, PerdureError, suggest
from perdure.core.record import short_hash
from perdure.core.text import one_line

_PERDURE = Path(__file__).parents[1]
# What the last load added, for the next to take away. A test suite loads many projects in one
# process, and each has a `tools` of its own.
_added_modules: list[str] = []
_added_paths: list[str] = []


def import_modules(entries: Sequence[str], folder: Path) -> dict[str, ModuleType]:
    """Each entry is a file, relative to the project's folder, or an import path."""
    if not entries:
        return {}
    with _replacing_the_last_load():
        _search(folder)
        return {entry: _import(entry, folder) for entry in entries}


@contextmanager
def _replacing_the_last_load() -> Iterator[None]:
    while _added_modules:
        sys.modules.pop(_added_modules.pop(), None)
    sys.path[:] = [path for path in sys.path if path not in _added_paths]
    _added_paths.clear()
    importlib.invalidate_caches()
    before = set(sys.modules)
    try:
        yield
    finally:
        _added_modules.extend(
            name
            for name, module in sys.modules.copy().items()
            if name not in before and _is_the_projects(module)
        )


def _is_the_projects(module: ModuleType) -> bool:
    names = getattr(module, "__dict__", {})
    places = [names["__file__"]] if names.get("__file__") else list(names.get("__path__", ()))
    return any(
        _is_users(Path(place)) and Path(place).is_relative_to(root)
        for place in places
        for root in _added_paths
    )


def _is_users(path: Path) -> bool:
    libraries = (_PERDURE, Path(sys.prefix, "lib"), Path(sys.base_prefix, "lib"))
    return path.is_absolute() and not any(map(path.is_relative_to, libraries))


def _search(folder: Path) -> None:
    # Last on the path, so that a project's `email.py` cannot stand in for a library's.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
        _added_paths.append(str(folder))


def _import(entry: str, folder: Path) -> ModuleType:
    is_file = "/" in entry or entry.lower().endswith(".py")
    path = folder / entry if is_file else folder / f"{entry}.py"
    if path.is_dir():
        path /= "__init__.py"
    if is_file and not path.is_file():
        nearby = (file.name for file in path.parent.glob("*.py"))
        raise InvalidConfig(
            f'tool_modules lists "{entry}", and there is no file {path}; '
            + suggest(path.name, nearby)
        )
    try:
        if is_file or ("." not in entry and path.is_file()):
            return _import_file(path.resolve(), folder)
        return importlib.import_module(entry)
    except (Exception, SystemExit) as error:
        raise InvalidConfig(f'cannot import "{entry}" from tool_modules: {_why(error)}') from None


def _import_file(path: Path, folder: Path) -> ModuleType:
    """Under the name that `import` would give it, so that modules can import one another."""
    for module in sys.modules.copy().values():
        if getattr(module, "__dict__", {}).get("__file__") == str(path):
            return module
    root = path.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    _search(root)
    name = _import_path(path, root)
    if not _is_found_under(name.partition(".")[0], root):
        name = f"perdure_tools_{short_hash(path)}"
    elif "." in name or path.name == "__init__.py":
        return importlib.import_module(name)
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    if path.is_relative_to(folder) and "." in (alias := _import_path(path, folder)):
        sys.modules.setdefault(alias, module)
    # From source: cached bytecode can hide an edit made within the same second.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def _import_path(path: Path, root: Path) -> str:
    return ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")


def _is_found_under(name: str, root: Path) -> bool:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return False
    return spec is not None and spec.origin in (f"{root / name}.py", f"{root / name}/__init__.py")


def _why(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    places = [(frame.filename, frame.lineno) for frame in frames if _is_users(Path(frame.filename))]
    cause = str(error)
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
        cause = error.msg
    if not isinstance(error, PerdureError):
        cause = f"{type(error).__name__}: {cause}"
    if isinstance(error, ModuleNotFoundError):
        cause += f"; check the name, or install it for {sys.executable}"
    where = "{}, line {}: ".format(*places[-1]) if places else ""
    return where + one_line(cause, 1000)
