"""The `Database` and `Tx` protocols that all queries use, on SQLite and PostgreSQL alike."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from cornbot.db.change_signals import Signals

T = TypeVar("T")
Row = tuple[Any, ...]
_BATCH = 500


class Tx(Protocol):
    """One transaction. Write SQL that works on both SQLite and PostgreSQL, with `?` parameters."""

    @property
    def now(self) -> float:
        """When the transaction began, in seconds since the epoch."""

    def execute(self, sql: str, *params: object) -> int:
        """Run a statement, and return how many rows it changed."""

    def many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        """Run a statement once for each row of parameters."""

    def all(self, sql: str, *params: object) -> list[Row]:
        """Return every row as a tuple. For more than two or three columns, use `all_as`."""

    def one(self, sql: str, *params: object) -> Row | None:
        """Return the first row, or None."""

    def all_as(self, row_class: type[T], sql: str, *params: object) -> list[T]:
        """Return each row as a dataclass, whose fields are filled by column name.

        Every column needs a field, so name expressions with `AS`. A field that has a default
        needs no column. Fields of type `bool`, `Json` or an enum, optional or not, are converted.
        """

    def one_as(self, row_class: type[T], sql: str, *params: object) -> T | None:
        """Return the first row as `all_as` would, or None."""

    def value(self, sql: str, *params: object) -> Any:
        """Return the first column of the first row, or None."""

    def signal(self, topic: str) -> None:
        """Wake the topic's listeners once this transaction has committed."""


class Database(Protocol):
    """Runs functions as transactions, off the event loop, as if one at a time.

    A function may be run more than once, so it must change nothing but the database. Once it has
    been submitted, it runs even if the caller is cancelled.
    """

    @property
    def signals(self) -> Signals: ...

    async def read(self, query: Callable[[Tx], T]) -> T:
        """Run `query` on a consistent snapshot, and return its result."""

    async def write(self, change: Callable[[Tx], T], *, flush: bool = False) -> T:
        """Run `change`, commit it and return its result. If it raises, nothing is changed.

        Every commit survives the death of the process. With `flush`, it survives a power cut too.
        """

    async def scrub(self) -> None:
        """Remove the remains of deleted rows from the database's files."""

    async def failure(self) -> None:
        """Wait until the database becomes unusable, then raise the StorageError that says why."""

    async def close(self) -> None: ...


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def placeholders(values: Sequence[object]) -> str:
    """Return the placeholders for `IN (…)`, such as `?,?`. For no values, nothing matches."""
    return ",".join("?" * len(values)) or "NULL"


def select_in(tx: Tx, sql: str, values: Iterable[object], *before: object) -> Iterator[Row]:
    """Run a query in batches, replacing `{}` in `sql` with placeholders for `values`.

    The parameters in `before` are bound ahead of the values in each batch.
    """
    waiting = list(values)
    for start in range(0, len(waiting), _BATCH):
        part = waiting[start : start + _BATCH]
        yield from tx.all(sql.format(placeholders(part)), *before, *part)
