"""Copy a SQLite installation into PostgreSQL, for `cornbot migrate`."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from psycopg import sql

from cornbot.core.clock import Clock
from cornbot.core.errors import ConfigError, StorageError
from cornbot.db.postgres.database import PostgresDatabase
from cornbot.db.postgres.group_commit_connection import BadData
from cornbot.db.postgres.transaction import PostgresTx
from cornbot.db.sqlite import FILE_NAME, SqliteDatabase
from cornbot.db.state_lock import state_lock

RETIRED_NAME = "cornbot.migrated.db"
Progress = Callable[[int, int], None]
"""Called from another thread, with the number of rows copied and the total."""

_REPORT_EVERY = 500
# Nothing else uses the database yet, and reading a large file may leave it idle for a while.
_LEASE_S = 3600


async def import_sqlite(folder: Path, url: str, clock: Clock, progress: Progress) -> dict[str, int]:
    """Copy all rows or none, then rename the SQLite file. Return each table's row count."""
    path = folder / FILE_NAME
    if not path.exists():
        raise ConfigError(
            f"{folder} has been migrated already. Start it with `cornbot run`."
            if path.with_name(RETIRED_NAME).exists()
            else f"There is no {path} to migrate. Set storage.dir to the installation's folder."
        )
    with state_lock(folder):
        # Opening a database migrates it, so afterwards both databases have the same schema.
        await (await SqliteDatabase.open(folder, clock)).close()
        db = await PostgresDatabase.open(url, clock, lease_s=_LEASE_S)
        try:
            counts = await db.write(lambda tx: _copy_all(tx, path, db.server.name, progress))
        except sqlite3.Error as error:
            raise StorageError(f"Cannot read {path}: {error}. Nothing was copied.") from error
        except BadData as error:
            raise StorageError(
                f"{db.server.name} refused a row of {path}: {error}. Nothing was copied."
            ) from None
        finally:
            await db.close()
        # Rename the file, because a daemon started on it would answer all newer messages again.
        path.rename(path.with_name(RETIRED_NAME))
    return counts


def _copy_all(tx: PostgresTx, path: Path, target: str, progress: Progress) -> dict[str, int]:
    with closing(sqlite3.connect(path)) as source:
        names = source.execute(
            "SELECT name FROM sqlite_master WHERE type = 'table'"
            " AND name NOT LIKE 'sqlite%' AND name != 'migrations' ORDER BY rowid"
        )
        counts = {name: source.execute(_count(name)).fetchone()[0] for (name,) in names.fetchall()}
        if used := [table for table in counts if tx.value(_count(table))]:
            raise ConfigError(
                f"{target} already holds cornbot's data (in {', '.join(used)}), so nothing was "
                "copied. Give storage.database_url an empty database, and start no gateway or "
                "worker on it before migrating."
            )
        done, total = 0, sum(counts.values())
        for table, count in counts.items():
            rows = source.execute(f'SELECT * FROM "{table}"')
            columns = sql.SQL(",").join(sql.Identifier(about[0]) for about in rows.description)
            statement = sql.SQL("COPY {} ({}) FROM STDIN").format(sql.Identifier(table), columns)
            # Both databases hold text in the same escaped form, so rows pass unchanged.
            with tx.connection.cursor().copy(statement) as copy:
                for row in rows:
                    copy.write_row(row)
                    if (done := done + 1) % _REPORT_EVERY == 0:
                        progress(done, total)
            if (arrived := tx.value(_count(table))) != count:
                raise StorageError(
                    f"{table} has {count} rows in {path}, but {arrived} arrived. Nothing was kept."
                )
        for table, last in source.execute("SELECT name, seq FROM sqlite_sequence WHERE seq > 0"):
            tx.execute(
                "SELECT setval(pg_get_serial_sequence(?, attname), ?) FROM pg_attribute"
                " WHERE attrelid = to_regclass(?) AND attidentity != ''",
                *(table, last, table),
            )
        progress(total, total)
    tx.execute("ANALYZE")
    return counts


def _count(table: str) -> str:
    return f'SELECT COUNT(*) FROM "{table}"'
