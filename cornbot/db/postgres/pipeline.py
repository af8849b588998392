"""Send several prepared statements to PostgreSQL in one round trip.

This uses libpq's pipeline mode through `psycopg.pq`. A psycopg cursor would cost several times the
CPU for each statement, and a further round trip to prepare it. Both would be spent while the write
lock is held.
"""

import itertools
import select
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg import errors, pq
from psycopg.abc import Buffer
from psycopg.adapt import Loader, PyFormat, Transformer
from psycopg.pq.abc import PGresult
from psycopg.types.numeric import Int8Dumper
from psycopg.types.string import StrDumper

from cornbot.db.interface import Row

_MAX_PREPARED = 512
# A statement is prepared for its text and the types of its parameters.
_Signature = tuple[bytes, tuple[int, ...]]


@dataclass(slots=True)
class _Statement:
    signature: _Signature
    values: Sequence[Buffer | None]
    formats: Sequence[int] | None


class Pipeline:
    """Queue statements with `add`, then run them all with `run`. For use by one thread."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        connection.adapters.register_dumper(int, Int8Dumper)
        connection.adapters.register_dumper(str, StrDumper)
        connection.adapters.register_loader("numeric", _PlainNumber)
        self.connection = connection
        """Use psycopg's own methods on this only right after `run`, when nothing is queued."""
        self._libpq = connection.pgconn
        self._transformer = Transformer(connection)
        self._queued: list[_Statement] = []
        self._names: dict[_Signature, bytes] = {}
        self._numbers = itertools.count()

    def add(self, sql: bytes, values: Sequence[object] = ()) -> None:
        """Queue a statement.

        The values are sent separately from the SQL, so the server's log never quotes them.
        """
        transformer = self._transformer
        dumped = transformer.dump_sequence(values, [PyFormat.AUTO] * len(values))
        self._queued.append(_Statement((sql, transformer.types or ()), dumped, transformer.formats))

    def run(self) -> list[PGresult]:
        """Run the queued statements, and return a result for each.

        If one fails, the server skips the rest, and its error is raised.
        """
        if not self._queued:
            return []
        sent = self._send()
        results, failure = [], None
        for preparing, result in zip(sent, self._receive(), strict=False):
            if result.status == pq.ExecStatus.FATAL_ERROR:
                failure = failure or _error(result)
            if preparing is None:
                results.append(result)
            elif failure:
                del self._names[preparing]
        if failure:
            raise failure
        self._libpq.exit_pipeline_mode()
        return results

    def rows(self, result: PGresult) -> list[Row]:
        self._transformer.set_pgresult(result)
        return self._transformer.load_rows(0, result.ntuples, tuple)

    def limit_prepared(self) -> None:
        """Drop the prepared statements if there are many. Call this between transactions."""
        if len(self._names) > _MAX_PREPARED:
            self.add(b"DEALLOCATE ALL")
            self.run()
            self._names.clear()

    def _send(self) -> list[_Signature | None]:
        """Send the queued statements, and return one item for each result that will arrive.

        The item is a signature if the result comes from preparing a statement, and None if it comes
        from running one.
        """
        libpq = self._libpq
        libpq.enter_pipeline_mode()
        statements, self._queued = self._queued, []
        sent: list[_Signature | None] = []
        for statement in statements:
            signature = statement.signature
            if signature not in self._names:
                # The server's log shows the name, such as UPDATE_12.
                verb = signature[0].split(maxsplit=1)[0][:20]
                self._names[signature] = b"%s_%d" % (verb, next(self._numbers))
                libpq.send_prepare(self._names[signature], *signature)
                sent.append(signature)
            libpq.send_query_prepared(self._names[signature], statement.values, statement.formats)
            sent.append(None)
        libpq.pipeline_sync()
        # The server may stop reading until we have read its results, so read while sending.
        while libpq.flush():
            self._read(select.POLLIN | select.POLLOUT)
        return sent

    def _receive(self) -> list[PGresult]:
        libpq = self._libpq
        results: list[PGresult] = []
        while True:
            while libpq.is_busy():
                self._read(select.POLLIN)
            if (result := libpq.get_result()) is None:
                if libpq.status == pq.ConnStatus.BAD:
                    raise psycopg.OperationalError("the connection is lost")
            elif result.status == pq.ExecStatus.PIPELINE_SYNC:
                return results
            else:
                results.append(result)

    def _read(self, events: int) -> None:
        poll = select.poll()
        poll.register(self._libpq.socket, events)
        poll.poll()
        self._libpq.consume_input()


def _error(result: PGresult) -> psycopg.Error:
    error = errors.error_from_result(result)
    # Only libpq's own errors, which are about the connection, have no SQLSTATE.
    return error if error.sqlstate else psycopg.OperationalError(str(error))


class _PlainNumber(Loader):
    """Loads a `numeric`, such as a sum of integers, as an int or a float instead of a Decimal."""

    def load(self, data: Buffer) -> int | float:
        text = bytes(data)
        return int(text) if text.lstrip(b"-").isdigit() else float(text)
