"""What a command run as root leaves in the state, given to the user that the bot runs as."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cornbot.config.settings import Settings


@contextmanager
def restoring_owner(settings: Settings) -> Iterator[None]:
    """Surrounds work that may create files in the state folder or the vault."""
    owner = _owner(settings) if os.geteuid() == 0 else None
    if owner is None or owner.st_uid == 0:
        yield
        return
    tops = []
    for folder in (settings.storage.dir.resolve(), settings.storage.vault.resolve()):
        if missing := _missing(folder):
            tops.append(missing[-1])
        elif folder.stat().st_uid == owner.st_uid:
            tops.append(folder)
    try:
        yield
    finally:
        for top in filter(Path.exists, tops):
            # By descriptor, so that a link put there meanwhile leads root nowhere.
            for _, _, files, descriptor in os.fwalk(top):
                for name in (".", *files):
                    with suppress(FileNotFoundError):
                        _give(name, descriptor, owner)


def _owner(settings: Settings) -> os.stat_result:
    """The state folder's. A new one is for whoever owns its place, or else the configuration."""
    folder = settings.storage.dir.resolve()
    if not (missing := _missing(folder)):
        return folder.stat()
    place = missing[-1].parent.stat()
    return place if place.st_uid or not settings.sources else settings.sources[0].stat()


def _missing(folder: Path) -> list[Path]:
    return [path for path in (folder, *folder.parents) if not path.exists()]


def _give(name: str, folder: int, owner: os.stat_result) -> None:
    facts = os.stat(name, dir_fd=folder, follow_symlinks=False)
    # A file with a second name may be one of root's own.
    if facts.st_uid == 0 and (stat.S_ISDIR(facts.st_mode) or facts.st_nlink == 1):
        os.chown(name, owner.st_uid, owner.st_gid, dir_fd=folder, follow_symlinks=False)
