"""Check the state folder, the vault and the database."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from cornbot.cli.diagnostics.result import CheckResult
from cornbot.config.settings import StorageSettings
from cornbot.core.errors import CornbotError
from cornbot.db.encryption import keystore
from cornbot.db.migrations import known_migrations
from cornbot.db.sqlite import FILE_NAME
from cornbot.db.sqlite_file_checks import inspect
from cornbot.db.state_backup import SET_ASIDE

_FAIL_BELOW_FREE_BYTES = 16 * 2**20
_WARN_BELOW_FREE_BYTES = 256 * 2**20


def check_storage(storage: StorageSettings) -> Iterator[CheckResult]:
    state = _check_folder("storage", "storage.dir", storage.dir)
    yield state
    yield _check_folder("vault", "storage.vault", storage.vault)
    yield from check_postgres(storage)
    if os.access(storage.dir, os.R_OK) and storage.dir.is_dir():
        yield from _check_ownership(storage.dir)
        yield from _check_sqlite(storage)
        yield from _check_old_copies(storage.dir)


def check_postgres(storage: StorageSettings) -> Iterator[CheckResult]:
    if storage.database_url:
        yield _try_postgres(storage.database_url.get_secret_value())


def _check_folder(subject: str, key: str, folder: Path) -> CheckResult:
    # The bot creates a missing folder, so check the nearest parent folder that exists.
    nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    if not nearest.is_dir():
        return CheckResult("FAIL", subject, f"{nearest} is not a folder. Move it, or change {key}.")
    free = shutil.disk_usage(nearest).free
    low_space = f"The disk of {folder} has only {free // 2**20} MiB free. Free some space."
    if free < _FAIL_BELOW_FREE_BYTES:
        return CheckResult("FAIL", subject, low_space)
    try:
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
            file.write(b"trial")
            os.fsync(file.fileno())
    except OSError as error:
        fix = f"Let cornbot's user write there, or change {key}."
        return CheckResult("FAIL", subject, f"Cannot write in {nearest}: {error.strerror}. {fix}")
    if free < _WARN_BELOW_FREE_BYTES:
        return CheckResult("warn", subject, low_space)
    return CheckResult("ok", subject, f"{folder}, with {free / 2**30:.1f} GiB free")


def _check_ownership(folder: Path) -> Iterator[CheckResult]:
    stat = folder.stat()
    if stat.st_mode & 0o077:
        fix = f"Run: chmod 700 {folder}"
        yield CheckResult("warn", "storage", f"Other users can look into {folder}. {fix}")
    patterns = ("*.db", "*.json", "*.txt", "lock", f"{keystore.FOLDER_NAME}/*", "vault/**/*.md")
    for path in (found for pattern in patterns for found in folder.glob(pattern)):
        if stat.st_uid not in (0, _owner(path, stat.st_uid)):
            fix = f"Run: chown -R {stat.st_uid}:{stat.st_gid} {folder}"
            yield CheckResult("FAIL", "storage", f"{path} belongs to another user. {fix}")
            return


def _check_old_copies(folder: Path) -> Iterator[CheckResult]:
    for pattern in ("cornbot.before-*.db", "cornbot.migrated.db", f"{SET_ASIDE}*"):
        for path in sorted(folder.glob(pattern)):
            cause = f"{path} is an old copy, which keeps messages that are redacted later."
            yield CheckResult("warn", "storage", f"{cause} Delete it once cornbot works.")


def _owner(path: Path, default: int) -> int:
    try:
        return path.stat().st_uid
    except FileNotFoundError:
        return default


def _check_sqlite(storage: StorageSettings) -> Iterator[CheckResult]:
    known = known_migrations()[-1].number
    main, keys = storage.dir / FILE_NAME, storage.dir / keystore.FOLDER_NAME / FILE_NAME
    for path in filter(Path.exists, [keys] if storage.database_url else [main, keys]):
        try:
            version = inspect(path)
        except CornbotError as error:
            yield CheckResult("FAIL", "database", str(error))
            continue
        if path != main:
            continue
        if version > known:
            cause = f"{path} has schema version {version}, and this cornbot knows only {known}."
            yield CheckResult("FAIL", "database", f"{cause} Upgrade cornbot, or restore a backup.")
        else:
            yield CheckResult("ok", "database", f"{path} is sound, at schema version {version}.")


def _try_postgres(url: str) -> CheckResult:
    try:
        import psycopg

        from cornbot.db.postgres.connect_by_url import Server, reason
    except ImportError:
        fix = 'Install it, in cornbot\'s source folder: pip install ".[postgres]"'
        return CheckResult("FAIL", "database", f"PostgreSQL needs the postgres extra. {fix}")
    try:
        server = Server(url)
        server.connect_first().close()
    except CornbotError as error:
        return CheckResult("FAIL", "database", str(error))
    except psycopg.Error as error:
        fix = "Start it, or correct storage.database_url."
        return CheckResult("FAIL", "database", f"{server.name} is down: {reason(error)}. {fix}")
    return CheckResult("ok", "database", server.name)
