"""SQLite files, handled from outside the process that writes them."""

import sqlite3
from contextlib import closing
from pathlib import Path

from cornbot.core.errors import StorageError

SIDE_FILES = ("-wal", "-shm", "-journal")
_HEADER = b"SQLite format 3\0"
_MEND = "Restore a backup with `cornbot restore --replace`."


def is_database(path: Path) -> bool:
    if path.suffix == ".db":
        return True
    with path.open("rb") as file:
        return file.read(len(_HEADER)) == _HEADER


def copy_live(source: Path, target: Path) -> None:
    """Copy one moment of a database that is in use, and make sure that the copy is sound."""
    target.touch(mode=0o600)
    try:
        with closing(_connect(source)) as live, closing(_connect(target)) as copy:
            # `backup` would wait for a lock for ever; a read gives up in time.
            live.execute("BEGIN")
            live.execute("SELECT count(*) FROM sqlite_master").fetchall()
            live.backup(copy)
            _check(copy, source)
    except sqlite3.Error as error:
        raise _explained(source, error) from None


def inspect(path: Path) -> int:
    """The schema version, or 0 where there is none. Raises StorageError for a damaged file."""
    try:
        with closing(_connect(path)) as database:
            _check(database, path)
            if not database.execute("PRAGMA table_info(migrations)").fetchall():
                return 0
            return int(database.execute("SELECT max(number) FROM migrations").fetchone()[0] or 0)
    except sqlite3.Error as error:
        raise _explained(path, error) from None


def _connect(path: Path) -> sqlite3.Connection:
    # Not read-only, since such a connection leaves its side files behind.
    uri = f"{path.absolute().as_uri()}?mode=rw"
    return sqlite3.connect(uri, uri=True, timeout=30, isolation_level=None)


def _check(database: sqlite3.Connection, path: Path) -> None:
    if database.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
        raise StorageError(f"The database {path} is corrupt. {_MEND}")


def _explained(path: Path, error: sqlite3.Error) -> StorageError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return StorageError(f"The database {path} is corrupt ({error}). {_MEND}")
    return StorageError(
        f"Cannot read or copy the database {path}: {error}. "
        "Check that this user may use it, and that the disks have space."
    )
