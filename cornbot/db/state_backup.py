"""Write all state to one backup file, while the daemon may be running.

The file is a gzipped tar of `manifest.json`, `state/`, `vault/` and, on PostgreSQL,
`database.dump`.
"""

import json
import os
import re
import stat
import tarfile
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

from cornbot.config.settings import Settings
from cornbot.core.errors import ConfigError, StorageError
from cornbot.db import pg_dump
from cornbot.db.migrations import known_migrations
from cornbot.db.sqlite import FILE_NAME
from cornbot.db.sqlite_file_checks import SIDE_FILES, copy_live, is_database

FORMAT = 1
MANIFEST = "manifest.json"
DUMP = "database.dump"
SET_ASIDE = "before-restore-"
UNREADABLE = (tarfile.TarError, EOFError, zlib.error, ValueError, TypeError, KeyError)

# Files that are left out of a backup. Names with a leading dot are other programs' caches, because
# the state folder is the service's home. Old copies of the database hold messages that have since
# been redacted. The memory index (search.db) can be rebuilt.
_NOT_STATE = re.compile(
    rf"\..*|lock|lost\+found|{SET_ASIDE}.*|.*\.(before-\d+|migrated)\.db|cornbot-.*\.tar\.gz"
    r"|search\.db(-journal)?"
)


@dataclass(frozen=True, slots=True)
class Manifest:
    """The first member of a backup, which says whether it can be restored here."""

    format: int
    schema: int
    user_id: str
    created_at: str
    postgres: bool


def read_manifest(archive: tarfile.TarFile) -> Manifest:
    first = archive.next()
    content = first and first.name == MANIFEST and first.isfile() and archive.extractfile(first)
    if not content:
        raise ValueError("no manifest")
    fields = json.loads(content.read(2**16))
    return Manifest(
        int(fields["format"]),
        int(fields["schema"]),
        str(fields["user_id"]),
        str(fields["created_at"]),
        bool(fields["postgres"]),
    )


def back_up(settings: Settings, out: Path, now: float) -> Path:
    """Write the backup and return its path. If `out` is a folder, the file gets a dated name."""
    storage, moment = settings.storage, datetime.fromtimestamp(now, UTC)
    if not storage.database_url and not (storage.dir / FILE_NAME).exists():
        raise StorageError(
            f"There is nothing to back up: {storage.dir} holds no {FILE_NAME}. "
            "If the bot has run, set storage.dir to the folder that it uses."
        )
    if out.is_dir():
        out /= f"cornbot-{moment:%Y%m%d-%H%M%S}.tar.gz"
    if out.exists() and not _is_replaceable(out):
        raise ConfigError(f"{out} exists and is not a cornbot backup. Choose another name.")
    manifest = Manifest(
        FORMAT,
        known_migrations()[-1].number,
        settings.matrix.user_id,
        moment.isoformat(timespec="seconds"),
        postgres=bool(storage.database_url),
    )
    try:
        out.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".backup-", dir=out.parent) as name:
            scratch = Path(name)
            (partial := scratch / "archive").touch(mode=0o600)
            with partial.open("wb") as file:
                with tarfile.open(fileobj=file, mode="w:gz", compresslevel=3) as archive:
                    for member, path in _contents(settings, manifest, scratch, out):
                        _add(archive, member, path)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(out)
    except OSError as error:
        raise StorageError(
            f"The backup failed at {error.filename or out}: {error.strerror or error}. "
            "Check that this user may read the state and write there, and that the disk has space."
        ) from None
    return out


def _contents(
    settings: Settings, manifest: Manifest, scratch: Path, out: Path
) -> Iterator[tuple[str, Path]]:
    storage = settings.storage
    (scratch / MANIFEST).write_text(json.dumps(asdict(manifest)))
    yield MANIFEST, scratch / MANIFEST

    # Copy the main database first. Keys and archives are written before the database refers to
    # them, so copying them afterwards includes everything that the database copy refers to.
    if storage.database_url:
        pg_dump.dump(storage.database_url.get_secret_value(), scratch / DUMP)
        yield DUMP, scratch / DUMP
    else:
        copy_live(storage.dir / FILE_NAME, scratch / FILE_NAME)
        yield f"state/{FILE_NAME}", scratch / FILE_NAME

    excluded = [scratch, out, *(workspace.path for workspace in settings.workspaces.values())]
    for path in _files(storage.dir, [*excluded, storage.vault, storage.dir / FILE_NAME]):
        relative = path.relative_to(storage.dir)
        if _NOT_STATE.fullmatch(relative.parts[0]) or path.name.endswith(SIDE_FILES):
            continue
        try:
            is_sqlite = is_database(path)
        except FileNotFoundError:
            continue
        if is_sqlite:
            copy_live(path, scratch / "copy")
        yield f"state/{relative}", scratch / "copy" if is_sqlite else path
    for path in _files(storage.vault, [scratch, out, storage.dir]):
        yield f"vault/{path.relative_to(storage.vault)}", path


def _files(top: Path, left_out: Iterable[Path]) -> Iterator[Path]:
    """Yield regular files only. A link could lead anywhere, and a socket cannot be copied."""
    skipped = {path.resolve() for path in left_out}
    folders = [top]
    while folders:
        try:
            entries = sorted(os.scandir(folders.pop()), key=lambda entry: entry.name)
        except FileNotFoundError:
            continue
        for entry in entries:
            if (path := Path(entry.path)).resolve() in skipped or entry.name == "lost+found":
                continue
            if entry.is_dir(follow_symlinks=False):
                folders.append(path)
            elif entry.is_file(follow_symlinks=False):
                yield path


def _add(archive: tarfile.TarFile, name: str, path: Path) -> None:
    try:
        file = path.open("rb")
    except FileNotFoundError:
        return  # The daemon has renamed or removed it since it was listed.
    with file:
        status, member = os.fstat(file.fileno()), tarfile.TarInfo(name)
        member.size, member.mtime, member.mode = status.st_size, int(status.st_mtime), 0o600
        archive.addfile(member, file)


def _is_replaceable(path: Path) -> bool:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        return False
    if status.st_size == 0:
        return True
    try:
        with tarfile.open(path, "r:*") as archive:
            return bool(read_manifest(archive))
    except (OSError, *UNREADABLE):
        return False
