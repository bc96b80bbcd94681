"""Sending many writes in one round trip, as the parts of one WITH statement."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from perdure.store.database import Statement

_MOST_PARTS = 24


def combine(statements: Sequence[Statement]) -> Iterator[Statement]:
    """The parts of a statement cannot see each other, so only independent writes share one."""
    group: list[Statement] = []
    tables: dict[str, bool] = {}
    for statement in statements:
        table, only_adds = _effect(statement[0])
        clashes = table in tables and not (only_adds and tables[table])
        if group and (not table or "" in tables or clashes or len(group) == _MOST_PARTS):
            yield _joined(group)
            group, tables = [], {}
        group.append(statement)
        tables[table] = only_adds
    if group:
        yield _joined(group)


@lru_cache(maxsize=256)
def _effect(sql: str) -> tuple[str, bool]:
    """The one table that it touches ("" if that is unclear), and whether it only adds a row."""
    match = re.match(r"(INSERT INTO|UPDATE) (\w+) ", sql)
    if match is None or "SELECT" in sql or "FROM" in sql:
        return "", False
    return match[2], match[1] != "UPDATE" and "ON CONFLICT" not in sql


def _joined(group: list[Statement]) -> Statement:
    if len(group) == 1:
        return group[0]
    sql = _joined_sql(tuple((sql, len(arguments)) for sql, arguments in group))
    return sql, [argument for _, arguments in group for argument in arguments]


@lru_cache(maxsize=256)
def _joined_sql(shapes: tuple[tuple[str, int], ...]) -> str:
    parts, offset = [], 0
    for index, (sql, count) in enumerate(shapes):
        parts.append(f"part{index} AS ({_renumbered(sql, offset)})")
        offset += count
    return f"WITH {', '.join(parts)} SELECT"


def _renumbered(sql: str, offset: int) -> str:
    return re.sub(r"\$(\d+)", lambda number: f"${int(number[1]) + offset}", sql)
