"""Checking a parsed document against its model: kind to harmless slips, exact about the rest."""

import json
import math
import re
import shlex
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from perdure.core.errors import suggest
from perdure.core.text import clean, one_line
from perdure.settings.documents import DocumentError

Model = TypeVar("Model", bound=BaseModel)
Place = tuple[str | int, ...]

_WANTED = {
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "dict_type": "a table",
    "float_parsing": "a number",
    "float_type": "a number",
    "int_from_float": "a whole number",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "list_type": "a list",
    "model_attributes_type": "a table",
    "model_type": "a table",
    "path_type": "a path in quotes",
    "string_type": "text in quotes",
    "tuple_type": "a list",
}
_PROBLEMS_SHOWN = 5


def check(model: type[Model], document: object) -> Model:
    """Raises `DocumentError`, which names each key that is wrong and what it should hold."""
    try:
        return model.model_validate(_conform(model, document, ()))
    except ValidationError as error:
        raise DocumentError(explain(error)) from None


def explain(error: ValidationError) -> str:
    return "; ".join(map(_explain, error.errors(include_url=False)[:_PROBLEMS_SHOWN]))


def bare(annotation: Any) -> Any:
    """The type that is left without `| None` and without constraints."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return bare(arguments[0])
    if origin in (Union, UnionType):
        kinds = [kind for kind in arguments if kind is not NoneType]
        return bare(kinds[0]) if len(kinds) == 1 else annotation
    return annotation


def dotted(place: Place) -> str:
    """A place as TOML spells it, such as `models."local:qwen".vision`."""
    parts = (
        f"[{part}]"
        if isinstance(part, int)
        else "." + (part if re.fullmatch(r"[\w-]{1,80}", part) else json.dumps(part[:80]))
        for part in place
    )
    return "".join(parts).removeprefix(".")


def _conform(annotation: Any, value: Any, place: Place) -> Any:
    kind = bare(annotation)
    origin, arguments = get_origin(kind), get_args(kind)
    if isinstance(value, Mapping):
        if origin is dict:
            return {
                clean(key): _conform(arguments[1], item, (*place, key))
                for key, item in value.items()
            }
        if origin is None and isinstance(kind, type) and issubclass(kind, BaseModel):
            return _conform_table(kind, value, place)
    if origin is tuple and isinstance(value, str | list | tuple):
        items = _split(value, place) if isinstance(value, str) else value
        return [_conform(arguments[0], item, (*place, at)) for at, item in enumerate(items)]
    if origin is Literal and isinstance(value, str):
        return _choose(arguments, value, place)
    return _conform_scalar(kind, value, place)


def _conform_table(model: type[BaseModel], table: Mapping[str, Any], place: Place) -> Any:
    fields = model.model_fields
    conformed = {}
    for written, value in table.items():
        key = _folded(written)
        if key in conformed:
            raise DocumentError(f"{dotted((*place, key))} is given twice; keep one")
        if key in fields:
            if value is not None:
                conformed[key] = _conform(fields[key].annotation, value, (*place, key))
        elif model.model_config.get("extra") == "forbid":
            raise DocumentError(f"unknown key {dotted((*place, written))}; {_nearest(key, model)}")
        else:
            conformed[clean(written)] = value
    return conformed


def _nearest(key: str, model: type[BaseModel]) -> str:
    if key in ("api_key", "token", "secret"):
        return "keep secrets in the environment, and name the variable in a key that ends in _env"
    guess, _, known = suggest(key, model.model_fields).partition("Known: ")
    if len(model.model_fields) > 15:
        return guess.strip() or "docs/settings.md lists the keys"
    return f"{guess}Known here: {known}"


def _conform_scalar(kind: Any, value: Any, place: Place) -> Any:
    if kind in (int, float) and (
        isinstance(value, bool) or (isinstance(value, float) and not math.isfinite(value))
    ):
        raise DocumentError(f"{dotted(place)} must be a number, not {str(value).lower()}")
    if isinstance(value, str):
        return value.strip() if kind in (int, float, bool) else clean(value)
    if kind is str and "env" in place[-2:-1] and isinstance(value, int | float):
        return json.dumps(value)
    return value


def _split(text: str, place: Place) -> list[str]:
    """One string where a list belongs is a command line, or else the list's only item."""
    if place[-1] != "command":
        return [text] if text.strip() else []
    try:
        return shlex.split(text)
    except ValueError as error:
        raise DocumentError(
            f"{dotted(place)} cannot be split into words ({error}); write it as a list"
        ) from None


def _choose(choices: tuple[str, ...], value: str, place: Place) -> str:
    for choice in choices:
        if _folded(choice).replace("_", "") == _folded(value).replace("_", ""):
            return choice
    raise DocumentError(
        f'{dotted(place)} cannot be "{one_line(value, 40)}"; {suggest(value[:40], choices)}'
    )


def _folded(name: str) -> str:
    return re.sub(r"[-\s]", "_", name.strip().lower())


def _explain(problem: ErrorDetails) -> str:
    key, value = dotted(problem["loc"]) or "it", problem["input"]
    if problem["type"] == "missing":
        return f"{key} is missing"
    if wanted := _WANTED.get(problem["type"]):
        return f"{key} must be {wanted}, not {_shown(value)}"
    if problem["type"] == "union_tag_invalid":
        tag, choices = problem["ctx"]["discriminator"].strip("'"), problem["ctx"]["expected_tags"]
        return f"{tag} must be one of {choices}, not {_shown(problem['ctx']['tag'])}"
    if problem["type"] == "string_pattern_mismatch":
        # The value is left out: a URL can hold a password, and a key may have been pasted here.
        pattern = str(problem["ctx"]["pattern"])
        if pattern.startswith("^http"):
            return f"{key} must be a URL that starts with http:// or https://"
        return f"{key} must match {pattern}"
    if problem["msg"].startswith("Input should "):
        return f"{key} must {problem['msg'].removeprefix('Input should ')}, not {_shown(value)}"
    return f"{key}: {one_line(problem['msg'].removeprefix('Value error, '), 200)}"


def _shown(value: object) -> str:
    if isinstance(value, Mapping):
        return "a table"
    if isinstance(value, list | tuple):
        return "a list"
    if isinstance(value, int) and value.bit_length() > 128:
        return "a huge number"
    return one_line(json.dumps(value, default=str, ensure_ascii=False), 40)
