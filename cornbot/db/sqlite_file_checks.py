"""Check and copy SQLite files, without going through the connection that writes them."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from cornbot.core.errors import StorageError

FILE_NAME = "cornbot.db"
SIDE_FILES = ("-wal", "-shm", "-journal")
_HEADER = b"SQLite format 3\0"
_RESTORE_ADVICE = "Restore a backup with `cornbot restore --replace`."
_HEADER_BYTES = 100
# These files are written only after a database has its tables: the login after the main database,
# and the device id after the encryption store. So if one of them is in a database's folder, that
# database has been in use.
_LATER_FILES = ("login.json", "crypto/device", "device")


def has_been_used(path: Path) -> bool:
    """Whether the files beside this database show that cornbot has run with it before."""
    return path.name == FILE_NAME and any((path.parent / n).exists() for n in _LATER_FILES)


def refuse_if_truncated(path: Path) -> None:
    """Raise StorageError if a database that has been in use is now shorter than its header.

    Call this before connecting. SQLite takes an empty file for a new database, and deletes the
    write-ahead log beside it, which may hold the only copy of recent commits.
    """
    # A file that is missing or unreadable is dealt with by whoever opens it.
    with suppress(OSError):
        if path.stat().st_size < _HEADER_BYTES and has_been_used(path):
            raise emptied_error(path)


def emptied_error(path: Path) -> StorageError:
    return StorageError(
        f"The database {path} is empty, although cornbot has run here before. "
        f"{_RESTORE_ADVICE} To start without what it held, move {path.name}* out of {path.parent}."
    )


def is_database(path: Path) -> bool:
    if path.suffix == ".db":
        return True
    with path.open("rb") as file:
        return file.read(len(_HEADER)) == _HEADER


def copy_live(source: Path, target: Path) -> None:
    """Take a consistent copy of a database that may be in use, and check the copy."""
    target.touch(mode=0o600)
    try:
        with closing(_connect(source)) as live, closing(_connect(target)) as copy:
            # Take the read lock with a query, which times out. `backup` would wait for ever.
            live.execute("BEGIN")
            live.execute("SELECT count(*) FROM sqlite_master").fetchall()
            live.backup(copy)
            _check(copy, source)
    except sqlite3.Error as error:
        raise _to_storage_error(source, error) from None


def inspect(path: Path) -> int:
    """Check the file and return its schema version, or 0. Raises StorageError if it is damaged."""
    try:
        with closing(_connect(path)) as database:
            _check(database, path)
            return _schema_version(database)
    except sqlite3.Error as error:
        raise _to_storage_error(path, error) from None


def _schema_version(database: sqlite3.Connection) -> int:
    if not database.execute("PRAGMA table_info(migrations)").fetchall():
        return 0
    return int(database.execute("SELECT max(number) FROM migrations").fetchone()[0] or 0)


def _connect(path: Path) -> sqlite3.Connection:
    refuse_if_truncated(path)
    # Open for writing, because a read-only connection leaves its -wal and -shm files behind.
    uri = f"{path.absolute().as_uri()}?mode=rw"
    return sqlite3.connect(uri, uri=True, timeout=30, isolation_level=None)


def _check(database: sqlite3.Connection, path: Path) -> None:
    if database.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
        raise StorageError(f"The database {path} is corrupt. {_RESTORE_ADVICE}")
    if has_been_used(path) and not _schema_version(database):
        raise emptied_error(path)


def _to_storage_error(path: Path, error: sqlite3.Error) -> StorageError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return StorageError(f"The database {path} is corrupt ({error}). {_RESTORE_ADVICE}")
    return StorageError(
        f"Cannot read or copy the database {path}: {error}. "
        "Check that this user may use it, and that the disks have space."
    )
