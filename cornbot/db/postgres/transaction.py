"""A transaction that makes PostgreSQL answer the shared queries as SQLite does."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.types.numeric import Int8Dumper
from psycopg.types.string import StrDumper

from cornbot.db.interface import Row, T
from cornbot.db.row_mapping import build_rows
from cornbot.db.text_escaping import escape, unescape

_QUOTED_OR_MARK = re.compile(r"""'[^']*'|"[^"]*"|--.*|\?""")


class PostgresTx:
    def __init__(self, cursor: psycopg.Cursor[Any], now: float) -> None:
        self.connection = cursor.connection
        self.now = now
        self.topics: set[str] = set()
        self._cursor = cursor

    def execute(self, sql: str, *params: object) -> int:
        return self._run(sql, params).rowcount

    def many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        match [escape(row) for row in rows]:
            case []:
                pass
            case [row]:
                self._cursor.execute(_number_placeholders(sql), row)
            case escaped:
                self._cursor.executemany(_number_placeholders(sql), escaped)

    def all(self, sql: str, *params: object) -> list[Row]:
        cursor = self._run(sql, params)
        return [] if cursor.rownumber is None else [unescape(row) for row in cursor.fetchall()]

    def one(self, sql: str, *params: object) -> Row | None:
        return next(iter(self.all(sql, *params)), None)

    def all_as(self, row_class: type[T], sql: str, *params: object) -> list[T]:
        cursor = self._run(sql, params)
        columns = tuple([column.name for column in cursor.description or ()])
        return build_rows(row_class, columns, [unescape(row) for row in cursor.fetchall()])

    def one_as(self, row_class: type[T], sql: str, *params: object) -> T | None:
        rows = self.all_as(row_class, sql, *params)
        return rows[0] if rows else None

    def value(self, sql: str, *params: object) -> Any:
        return (self.one(sql, *params) or (None,))[0]

    def signal(self, topic: str) -> None:
        self.topics.add(topic)

    def _run(self, sql: str, params: Sequence[object]) -> psycopg.Cursor[Any]:
        # Values travel apart from the statement, so the server's log never quotes a message.
        nulls = frozenset(place for place, value in enumerate(params) if value is None)
        values = [value for value in escape(params) if value is not None]
        return self._cursor.execute(_number_placeholders(sql, nulls), values or None)


@lru_cache(maxsize=512)
def _number_placeholders(sql: str, nulls: frozenset[int] = frozenset()) -> bytes:
    """Turn each `?` into `$n`, or into NULL, for which the server could not infer a type."""
    seen = sent = 0

    def replace(found: re.Match[str]) -> str:
        nonlocal seen, sent
        if found[0] != "?":
            return found[0]
        seen += 1
        if seen - 1 in nulls:
            return "NULL"
        sent += 1
        return f"${sent}"

    return _QUOTED_OR_MARK.sub(replace, sql).encode()


class _PlainNumber(Loader):
    """A sum of integers is a `numeric` here, which the driver would make a Decimal."""

    def load(self, data: Buffer) -> int | float:
        text = bytes(data)
        return int(text) if text.lstrip(b"-").isdigit() else float(text)


def register_adapters(connection: psycopg.Connection[Any]) -> None:
    connection.adapters.register_dumper(int, Int8Dumper)
    connection.adapters.register_dumper(str, StrDumper)
    connection.adapters.register_loader("numeric", _PlainNumber)
    connection.prepared_max = 512
