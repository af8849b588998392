"""Restore a backup. Existing state is moved aside, never deleted."""

import gzip
import os
import shutil
import tarfile
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

from cornbot.config.settings import Settings
from cornbot.core.errors import ConfigError, StorageError
from cornbot.db import pg_dump
from cornbot.db.migrations import known_migrations
from cornbot.db.sqlite import FILE_NAME
from cornbot.db.sqlite_file_checks import SIDE_FILES
from cornbot.db.state_backup import DUMP, FORMAT, SET_ASIDE, UNREADABLE, Manifest, read_manifest
from cornbot.db.state_folder_owner import restoring_owner
from cornbot.db.state_lock import state_lock


@dataclass(frozen=True, slots=True)
class Restored:
    manifest: Manifest
    set_aside: Path | None
    """Where the state that was replaced now is."""


def restore(
    settings: Settings,
    source: Path,
    now: float,
    prepare: Callable[[Path], None],
    *,
    replace: bool = False,
) -> Restored:
    """Unpack and check the backup, then move it into place.

    `prepare` is called with the unpacked state folder before anything is moved, and may change it.
    """
    if not source.is_file():
        raise ConfigError(f"{source} is not a file. Name one that `cornbot backup` wrote.")
    folder, url = settings.storage.dir, settings.storage.database_url
    aside = folder / f"{SET_ASIDE}{datetime.fromtimestamp(now, UTC):%Y%m%d-%H%M%S-%f}"
    try:
        with (
            restoring_owner(settings),
            state_lock(folder),
            tempfile.TemporaryDirectory(".restore", ".", folder) as name,
        ):
            staged = Path(name)
            manifest = _unpack(settings, source, staged)
            prepare(staged / "state")
            # The main database comes last: until it is there, the restore has not happened.
            entries = sorted((staged / "state").iterdir(), key=lambda path: path.name == FILE_NAME)
            existing = [
                path
                for entry in entries
                for ending in ("", *SIDE_FILES)
                if (path := folder / f"{entry.name}{ending}").exists()
            ]
            if existing and not replace:
                raise ConfigError(
                    f"{folder} already holds state ({existing[-1].name}). Restore into an empty "
                    "folder, or pass --replace, which moves that state aside."
                )
            _fill_vault(staged / "vault", settings.storage.vault)
            if url:
                pg_dump.load(url.get_secret_value(), staged / DUMP)
            for path in existing:
                aside.mkdir(mode=0o700, exist_ok=True)
                path.rename(aside / path.name)
            for entry in entries:
                entry.rename(folder / entry.name)
    except OSError as error:
        raise StorageError(
            f"The restore failed at {error.filename or folder}: {error.strerror or error}. "
            "Check that this user may write there and that the disk has space, then run it again."
        ) from None
    return Restored(manifest, aside if existing else None)


def _unpack(settings: Settings, source: Path, staged: Path) -> Manifest:
    for part in ("state", "vault"):
        (staged / part).mkdir(mode=0o700)
    try:
        with gzip.open(source) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
            manifest = read_manifest(archive)
            _check_compatible(settings, source, manifest)
            while member := archive.next():
                _extract(archive, member, staged)
            # The checksum is at the very end.
            while stream.read(2**20):
                pass
        if not (staged / (DUMP if manifest.postgres else f"state/{FILE_NAME}")).exists():
            raise ValueError("no database")
    except (gzip.BadGzipFile, *UNREADABLE):
        raise ConfigError(
            f"{source} is damaged, or is not a cornbot backup. Nothing was changed. "
            "Name a whole file that `cornbot backup` wrote."
        ) from None
    return manifest


def _check_compatible(settings: Settings, source: Path, manifest: Manifest) -> None:
    if manifest.format > FORMAT or manifest.schema > known_migrations()[-1].number:
        raise ConfigError(f"{source} was made by a newer cornbot. Upgrade, then restore it.")
    if manifest.user_id != settings.matrix.user_id:
        raise ConfigError(
            f"{source} holds the state of {manifest.user_id}, but matrix.user_id is "
            f"{settings.matrix.user_id}. Use that account's configuration."
        )
    if manifest.postgres and not settings.storage.database_url:
        raise ConfigError(
            f"{source} was taken from PostgreSQL. Point storage.database_url at an empty database."
        )
    if settings.storage.database_url and not manifest.postgres:
        raise ConfigError(
            f"{source} was taken from SQLite. Restore it without storage.database_url, "
            "then move it with `cornbot migrate`."
        )


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, staged: Path) -> None:
    parts = PurePosixPath(member.name).parts
    inside = member.name == DUMP or (len(parts) > 1 and parts[0] in ("state", "vault"))
    content = member.isfile() and inside and ".." not in parts and archive.extractfile(member)
    if not content:
        raise ValueError("not a member that a backup has")
    for depth in range(1, len(parts)):
        staged.joinpath(*parts[:depth]).mkdir(mode=0o700, exist_ok=True)
    (path := staged.joinpath(*parts)).touch(mode=0o600)
    with path.open("wb") as file:
        shutil.copyfileobj(content, file)
        file.flush()
        os.fsync(file.fileno())
    os.utime(path, (member.mtime, member.mtime))


def _fill_vault(staged: Path, vault: Path) -> None:
    """Move the backup's files into the vault, except those that the vault already has.

    A file that is already in the vault is at least as new as the backup's copy.
    """
    vault.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    for path in (staged, *sorted(staged.rglob("*"))):
        target = vault / path.relative_to(staged)
        if os.path.lexists(target):
            continue
        if path.is_dir():
            target.mkdir(mode=0o700)
        else:
            # The vault may be on another disk, so copy under a temporary name first.
            partial = target.with_name(".restoring")
            shutil.move(path, partial)
            partial.rename(target)
