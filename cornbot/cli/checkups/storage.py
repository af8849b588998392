"""Trials of the state folder, the vault and the database."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from cornbot.cli.checkups.findings import Finding
from cornbot.config.settings import StorageSettings
from cornbot.core.errors import CornbotError
from cornbot.db import keystore
from cornbot.db.backup import SET_ASIDE
from cornbot.db.migrations import known_migrations
from cornbot.db.sqlite import FILE_NAME
from cornbot.db.sqlite_files import inspect

_TOO_LITTLE = 16 * 2**20
_LITTLE = 256 * 2**20


def check_storage(storage: StorageSettings) -> Iterator[Finding]:
    state = _check_folder("storage", "storage.dir", storage.dir)
    yield state
    yield _check_folder("vault", "storage.vault", storage.vault)
    yield from check_postgres(storage)
    if os.access(storage.dir, os.R_OK) and storage.dir.is_dir():
        yield from _check_ownership(storage.dir)
        yield from _check_sqlite(storage)
        yield from _check_copies(storage.dir)


def check_postgres(storage: StorageSettings) -> Iterator[Finding]:
    if storage.database_url:
        yield _try_postgres(storage.database_url.get_secret_value())


def _check_folder(subject: str, key: str, folder: Path) -> Finding:
    # A folder that is missing will be made, if the nearest one that exists allows it.
    nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    if not nearest.is_dir():
        return Finding("FAIL", subject, f"{nearest} is not a folder. Move it, or change {key}.")
    free = shutil.disk_usage(nearest).free
    short = f"The disk of {folder} has only {free // 2**20} MiB free. Free some space."
    if free < _TOO_LITTLE:
        return Finding("FAIL", subject, short)
    try:
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
            file.write(b"trial")
            os.fsync(file.fileno())
    except OSError as error:
        fix = f"Let cornbot's user write there, or change {key}."
        return Finding("FAIL", subject, f"Cannot write in {nearest}: {error.strerror}. {fix}")
    if free < _LITTLE:
        return Finding("warn", subject, short)
    return Finding("ok", subject, f"{folder}, with {free / 2**30:.1f} GiB free")


def _check_ownership(folder: Path) -> Iterator[Finding]:
    facts = folder.stat()
    if facts.st_mode & 0o077:
        fix = f"Run: chmod 700 {folder}"
        yield Finding("warn", "storage", f"Other users can look into {folder}. {fix}")
    patterns = ("*.db", "*.json", "*.txt", "lock", f"{keystore.FOLDER_NAME}/*", "vault/**/*.md")
    for path in (found for pattern in patterns for found in folder.glob(pattern)):
        if facts.st_uid not in (0, _owner(path, facts.st_uid)):
            fix = f"Run: chown -R {facts.st_uid}:{facts.st_gid} {folder}"
            yield Finding("FAIL", "storage", f"{path} belongs to another user. {fix}")
            return


def _check_copies(folder: Path) -> Iterator[Finding]:
    for pattern in ("cornbot.before-*.db", "cornbot.migrated.db", f"{SET_ASIDE}*"):
        for path in sorted(folder.glob(pattern)):
            cause = f"{path} is an old copy, which keeps messages that are redacted later."
            yield Finding("warn", "storage", f"{cause} Delete it once cornbot works.")


def _owner(path: Path, if_gone: int) -> int:
    try:
        return path.stat().st_uid
    except FileNotFoundError:
        return if_gone


def _check_sqlite(storage: StorageSettings) -> Iterator[Finding]:
    known = known_migrations()[-1].number
    main, keys = storage.dir / FILE_NAME, storage.dir / keystore.FOLDER_NAME / FILE_NAME
    for path in filter(Path.exists, [keys] if storage.database_url else [main, keys]):
        try:
            version = inspect(path)
        except CornbotError as error:
            yield Finding("FAIL", "database", str(error))
            continue
        if path != main:
            continue
        if version > known:
            cause = f"{path} has schema version {version}, and this cornbot knows only {known}."
            yield Finding("FAIL", "database", f"{cause} Upgrade cornbot, or restore a backup.")
        else:
            yield Finding("ok", "database", f"{path} is sound, at schema version {version}.")


def _try_postgres(url: str) -> Finding:
    try:
        import psycopg

        from cornbot.db.postgres.server import Server, reason
    except ImportError:
        fix = 'Install it, in cornbot\'s source folder: pip install ".[postgres]"'
        return Finding("FAIL", "database", f"PostgreSQL needs the postgres extra. {fix}")
    try:
        server = Server(url)
        server.connect_first().close()
    except CornbotError as error:
        return Finding("FAIL", "database", str(error))
    except psycopg.Error as error:
        fix = "Start it, or correct storage.database_url."
        return Finding("FAIL", "database", f"{server.name} is down: {reason(error)}. {fix}")
    return Finding("ok", "database", server.name)
