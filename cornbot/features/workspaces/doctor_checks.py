"""The checks of `cornbot doctor` for a workspace. They start nothing."""

import asyncio
import os
import shutil
from pathlib import Path

from cornbot.config.settings import Settings
from cornbot.config.systemd_unit_reader import Unit
from cornbot.features.workspaces import protected_paths
from cornbot.features.workspaces.errors import WorkspaceError
from cornbot.features.workspaces.folder_scan import scan

_SET_BY_SYSTEMD = ("HOME", "LANG", "LOGNAME", "SHELL", "USER")


async def problems(settings: Settings, name: str, unit: Unit | None = None) -> list[str]:
    """List a workspace's problems. A missing folder is fine, because the first start creates it.

    If a systemd `unit` runs the workspace, its environment is used in place of this process's.
    """
    return await asyncio.to_thread(_problems, settings, name, unit)


def _problems(settings: Settings, name: str, unit: Unit | None) -> list[str]:
    try:
        folder = protected_paths.readable_folder(settings, name)
    except WorkspaceError as error:
        return [str(error)]
    nearest = next(path for path in (folder.root, *folder.root.parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.R_OK | os.W_OK | os.X_OK)):
        return [f"{nearest} is not a folder that cornbot can use. Check workspaces.{name}.path."]
    if nearest != folder.root:
        return []
    environ = dict(os.environ)
    if unit:
        try:
            environ = {
                k: v for k, v in environ.items() if k in _SET_BY_SYSTEMD
            } | unit.environment()
        except OSError as error:
            return [f"Cannot read {error.filename}: {error.strerror}. Run doctor as root."]
    found = scan(folder, environ)
    broken = [f"{r.label}: {r.error}" for r in found.resources if r.error]
    for server in found.servers:
        search = server.env.get("PATH", environ.get("PATH", os.defpath))
        for program in server.command[:1]:
            place = str(folder.root / server.cwd / program) if "/" in program else program
            if problem := _command_problem(place, search, unit):
                broken.append(f"server {server.name}: {problem}")
    return broken


def _command_problem(command: str, search: str, unit: Unit | None) -> str | None:
    found = shutil.which(command, path=search)
    if not unit:
        return None if found else 'cannot find its "command". Install it.'
    if not found:
        return f'{unit.name} cannot find its "command" in {search}. Install it in /usr/local/bin.'
    if unit.hides(Path(found)) or unit.hides(Path(found).resolve()):
        return (
            f'its "command" is in a home folder, which {unit.name} hides. '
            "Install it, and not a link to it, in /usr/local/bin."
        )
    return None
