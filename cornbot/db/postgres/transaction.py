"""A transaction that makes PostgreSQL answer the shared queries as SQLite does."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.pq.abc import PGresult

from cornbot.db.interface import Row, T
from cornbot.db.postgres.pipeline import Pipeline
from cornbot.db.row_mapping import build_rows
from cornbot.db.text_escaping import escape, unescape

_QUOTED_OR_MARK = re.compile(r"""'[^']*'|"[^"]*"|--.*|\?""")
NOW = "SELECT extract(epoch FROM clock_timestamp())::float8"
# A larger result is seldom asked for twice, and is not worth its memory.
_MAX_REMEMBERED_ROWS = 16
_MAX_REMEMBERED_SELECTS = 64


class PostgresTx:
    """The `Tx` that is given to one function. A group of functions shares one real transaction.

    No other process can change what the transaction sees. So the result of a SELECT is kept in
    `selected`, and used again until the transaction itself changes something. Run a SELECT that
    has side effects with `send` or `execute`.
    """

    def __init__(
        self, pipeline: Pipeline, selected: dict[str, PGresult], now: float | None
    ) -> None:
        self.topics: set[str] = set()
        self._pipeline = pipeline
        self._selected = selected
        self._now = now

    @property
    def now(self) -> float:
        """The server's clock, which is the one that every machine can agree on."""
        if self._now is None:
            self._now = float(self.value(NOW))
        return self._now

    @property
    def connection(self) -> psycopg.Connection[Any]:
        """The driver's own connection, for COPY and for scripts of several statements."""
        self._selected.clear()
        self._pipeline.run()
        return self._pipeline.connection

    def send(self, sql: str, *params: object) -> None:
        """Queue a statement, to be sent with the next one. Any error is raised at that point."""
        self._selected.clear()
        self._add(sql, params)

    def execute(self, sql: str, *params: object) -> int:
        self.send(sql, *params)
        return self._pipeline.run()[-1].command_tuples or 0

    def many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        for row in rows:
            self._selected.clear()
            self._pipeline.add(_number_placeholders(sql), escape(row))

    def all(self, sql: str, *params: object) -> list[Row]:
        return self._rows(self._query(sql, params))

    def one(self, sql: str, *params: object) -> Row | None:
        return next(iter(self.all(sql, *params)), None)

    def all_as(self, row_class: type[T], sql: str, *params: object) -> list[T]:
        result = self._query(sql, params)
        columns = tuple([(result.fname(index) or b"").decode() for index in range(result.nfields)])
        return build_rows(row_class, columns, self._rows(result))

    def one_as(self, row_class: type[T], sql: str, *params: object) -> T | None:
        rows = self.all_as(row_class, sql, *params)
        return rows[0] if rows else None

    def value(self, sql: str, *params: object) -> Any:
        return (self.one(sql, *params) or (None,))[0]

    def signal(self, topic: str) -> None:
        self.topics.add(topic)

    def _query(self, sql: str, params: Sequence[object]) -> PGresult:
        if not sql.lstrip().startswith("SELECT"):
            self.send(sql, *params)
            return self._pipeline.run()[-1]
        key = f"{params!r}{sql}"
        if (result := self._selected.get(key)) is None:
            self._add(sql, params)
            result = self._pipeline.run()[-1]
            has_room = len(self._selected) < _MAX_REMEMBERED_SELECTS
            if result.ntuples <= _MAX_REMEMBERED_ROWS and has_room:
                self._selected[key] = result
        return result

    def _add(self, sql: str, params: Sequence[object]) -> None:
        nulls = frozenset(place for place, value in enumerate(params) if value is None)
        values = [value for value in escape(params) if value is not None]
        self._pipeline.add(_number_placeholders(sql, nulls), values)

    def _rows(self, result: PGresult) -> list[Row]:
        return [unescape(row) for row in self._pipeline.rows(result)]


@lru_cache(maxsize=512)
def _number_placeholders(sql: str, nulls: frozenset[int] = frozenset()) -> bytes:
    """Turn each `?` into `$n`, or into NULL if its index is in `nulls`.

    NULL is written into the SQL because the server could not infer the type of a null parameter.
    """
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
