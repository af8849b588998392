"""Work out which paths in a workspace tools must not read, and which they must not change."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import cornbot
from cornbot.config.settings import Settings
from cornbot.features.workspaces.code_loaded_by_commands import (
    code_search_folders,
    paths_run_by,
    variables_set_by,
    words_of,
)
from cornbot.features.workspaces.confined_files import WorkspaceFolder
from cornbot.features.workspaces.errors import WorkspaceError
from cornbot.features.workspaces.folder_scan import Scan, servers_text
from cornbot.features.workspaces.mcp import config


def private_paths(settings: Settings) -> frozenset[Path]:
    """The bot's own configuration, secrets and state."""
    paths = [*settings.sources, settings.storage.dir, settings.storage.vault]
    return frozenset(_real(path) for path in paths)


def readable_folder(settings: Settings, name: str) -> WorkspaceFolder:
    """Return the folder with its hidden paths marked. This blocks."""
    root = _real(settings.workspaces[name].path)
    private = private_paths(settings)
    home = os.environ.get("HOME")
    if root in private or (home and _real(Path(home)).is_relative_to(root)):
        raise WorkspaceError(
            f"workspaces.{name}.path is cornbot's state folder or vault, or holds its user's home "
            "folder. Give the workspace a folder of its own."
        )
    hidden = private | {_real(w.path / config.FILE_NAME) for w in settings.workspaces.values()}
    return WorkspaceFolder(root, frozenset(_inside(root, hidden)))


def writable_folder(settings: Settings, name: str, scan: Scan) -> WorkspaceFolder:
    """Return the folder, with files that may run outside the sandbox read-only. This blocks."""
    folder = readable_folder(settings, name)
    root = folder.root
    fixed = {root / config.FILE_NAME, root / ".git", *scan.repositories}
    fixed |= {*settings.sources, Path(sys.prefix), Path(cornbot.__file__).parent}
    # Any file in these folders may be loaded as code. Unlike the paths in `fixed`, one of them may
    # be the workspace's root, which then becomes read-only as a whole.
    whole = {root / path for path in settings.workspaces[name].read_only}
    whole |= {Path(place).absolute() for place in sys.path}
    whole |= {Path(place) for place in os.environ.get("PATH", "").split(":") if place[:1] == "/"}
    locked = None
    for label, workspace in settings.workspaces.items():
        place = _real(workspace.path)
        fixed.add(place)
        for command in workspace.startup:
            fixed.update(paths_run_by(words_of(command), place, root))
            whole.update(code_search_folders(variables_set_by(command), place))
        try:
            launches = config.launches(
                servers_text(WorkspaceFolder(place)) or "", os.environ, place
            )
        except WorkspaceError:
            launches = []
            if place.is_relative_to(root) or root.is_relative_to(place):
                locked = (
                    f"An operator must fix {config.FILE_NAME} of the workspace {label} first "
                    "(!context there says how). Until then nothing can be written, since any file "
                    "might be a server's code."
                )
        for launch in launches:
            cwd = place / launch.cwd
            words = [part for word in launch.command for part in (word, *words_of(word))]
            words += [part for _, value in launch.env for part in words_of(value)]
            fixed.update(paths_run_by(words, cwd, root))
            whole.update(
                code_search_folders([*launch.env, *variables_set_by(" ".join(launch.command))], cwd)
            )
    read_only = {
        *_inside(root, _with_and_without_links(fixed | whole)),
        *_with_and_without_links(whole) & {root},
    }
    return WorkspaceFolder(root, folder.hidden, frozenset(read_only), locked)


def _with_and_without_links(paths: Iterable[Path]) -> set[Path]:
    spelled = {Path(os.path.normpath(path)) for path in paths}
    return spelled | {_real(path) for path in spelled}


def _inside(root: Path, paths: Iterable[Path]) -> Iterator[Path]:
    return (path for path in paths if path != root and path.is_relative_to(root))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
