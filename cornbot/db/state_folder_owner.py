"""When a CLI command runs as root, make the bot's user the owner of the files it creates."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cornbot.config.settings import Settings


@contextmanager
def restoring_owner(settings: Settings) -> Iterator[None]:
    """After the block, give root's files in the state folder and the vault to the bot's user.

    This does nothing unless the process runs as root.
    """
    owner = _owner(settings) if os.geteuid() == 0 else None
    if owner is None or owner.st_uid == 0:
        yield
        return
    roots = []
    for folder in (settings.storage.dir.resolve(), settings.storage.vault.resolve()):
        if missing := _missing_ancestors(folder):
            roots.append(missing[-1])
        elif folder.stat().st_uid == owner.st_uid:
            roots.append(folder)
    try:
        yield
    finally:
        for top in filter(Path.exists, roots):
            # Walk by descriptor, so that root never follows a link that appears meanwhile.
            for _, _, files, descriptor in os.fwalk(top):
                for name in (".", *files):
                    with suppress(FileNotFoundError):
                        _chown_if_roots(name, descriptor, owner)


def _owner(settings: Settings) -> os.stat_result:
    """Return the `stat` result of a path that belongs to the user who should own the state.

    That path is the state folder. If the folder does not exist yet, it is the nearest existing
    parent, or the configuration file if that parent belongs to root.
    """
    folder = settings.storage.dir.resolve()
    if not (missing := _missing_ancestors(folder)):
        return folder.stat()
    place = missing[-1].parent.stat()
    return place if place.st_uid or not settings.sources else settings.sources[0].stat()


def _missing_ancestors(folder: Path) -> list[Path]:
    return [path for path in (folder, *folder.parents) if not path.exists()]


def _chown_if_roots(name: str, folder: int, owner: os.stat_result) -> None:
    status = os.stat(name, dir_fd=folder, follow_symlinks=False)
    # A hard link may point to a file that really is root's.
    if status.st_uid == 0 and (stat.S_ISDIR(status.st_mode) or status.st_nlink == 1):
        os.chown(name, owner.st_uid, owner.st_gid, dir_fd=folder, follow_symlinks=False)
