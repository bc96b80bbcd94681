"""Checking values against other people's JSON Schemas, which may be careless or hostile."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import islice
from typing import Any

from perdure.core.patterns import compile_pattern
from perdure.core.record import Json
from perdure.core.text import one_line

PATTERN_SECONDS = 0.25
_PROBLEMS_SHOWN = 10
_compiled = lru_cache(maxsize=32)(compile_pattern)


class Inapplicable(Exception):
    """The schema cannot say whether this value fits."""


def dialect_of(schema: Json) -> Any:
    from jsonschema.validators import Draft202012Validator, validator_for

    return validator_for(schema, default=Draft202012Validator)


def problems_with(value: object, schema: Json) -> list[str]:
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    # With `$schema` left in, a `$ref` to the top would go back to the stock dialect.
    rules = {key: rule for key, rule in schema.items() if key != "$schema"}
    # The empty registry keeps a `$ref` from fetching anything.
    validator = _with_timed_patterns(dialect_of(schema))(rules, registry=Registry())
    try:
        errors = list(islice(validator.iter_errors(value), _PROBLEMS_SHOWN))
    except (Unresolvable, RecursionError) as error:
        raise Inapplicable(f"a $ref that leads nowhere ({one_line(str(error), 200)})") from None
    except re.error as error:
        raise Inapplicable(f"a pattern that is not valid ({error})") from None
    return [f"{error.json_path}: {one_line(error.message, 300)}" for error in errors]


@cache
def _with_timed_patterns(dialect: Any) -> Any:
    from jsonschema.validators import extend

    return extend(dialect, {"pattern": _match})  # type: ignore[no-untyped-call]


def _match(validator: Any, pattern: str, value: object, schema: object) -> Iterator[Exception]:
    """With no time limit, a pattern that backtracks would hold the whole worker."""
    from jsonschema import ValidationError

    if not isinstance(value, str):
        return
    try:
        fits = _compiled(pattern).search(value, timeout=PATTERN_SECONDS)
    except ValueError as flaw:
        raise Inapplicable(f"a pattern that {flaw}") from None
    except TimeoutError:
        raise Inapplicable(f"a pattern that takes too long ({one_line(pattern, 200)})") from None
    if not fits:
        yield ValidationError(f"{value!r} does not match {pattern!r}")
