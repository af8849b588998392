"""List the archives in the vault, without opening any of them."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from cornbot.features.archive.vault import DRAFT


@dataclass(slots=True)
class Listing:
    """The vault's contents, by path within the vault.

    Each file and folder has a stamp, which is a string that changes whenever it does.
    """

    files: dict[str, str] = field(default_factory=dict)
    folders: dict[str, str | None] = field(default_factory=dict)
    drafts: list[str] = field(default_factory=list)
    """Unfinished writes, for `Vault.drop_draft`."""


def stamp_of(root: Path, path: str) -> str | None:
    """Return the stamp of one file or folder, or None if it is gone."""
    try:
        # A search calls this for each result, and building a Path is slower than `os.stat` itself.
        return _stamp(os.stat(f"{root}/{path}"))  # noqa: PTH116
    except OSError:
        return None


def list_vault(root: Path) -> Listing:
    """List the Markdown files, leaving out links and hidden folders such as .git."""
    listing = Listing()
    waiting = [""]
    while waiting:
        folder = waiting.pop()
        listing.folders[folder] = stamp_of(root, folder)
        try:
            with os.scandir(root / folder) as found:
                entries = list(found)
        except OSError:
            continue
        for entry in entries:
            name = entry.name
            try:
                if name.startswith(DRAFT):
                    listing.drafts.append(folder + name)
                elif name.startswith(".") or not name.isprintable():
                    continue
                elif entry.is_dir(follow_symlinks=False):
                    waiting.append(f"{folder}{name}/")
                elif name.lower().endswith(".md") and entry.is_file(follow_symlinks=False):
                    listing.files[folder + name] = _stamp(entry.stat())
            except OSError:
                continue
    return listing


def _stamp(status: os.stat_result) -> str:
    # Unlike the modification time, the change time (ctime) cannot be set back by a tool.
    return f"{status.st_size} {status.st_ctime_ns} {status.st_ino}"
