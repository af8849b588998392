"""Finds what is wrong with a workspace, without starting anything."""

import asyncio
import os
import shutil

from cornbot.config.settings import Settings
from cornbot.workspace import boundaries
from cornbot.workspace.errors import WorkspaceError
from cornbot.workspace.scan import scan


async def problems(settings: Settings, name: str) -> list[str]:
    """Each names its cause. A folder that does not exist yet is made at the first start."""
    return await asyncio.to_thread(_problems, settings, name)


def _problems(settings: Settings, name: str) -> list[str]:
    try:
        folder = boundaries.readable_folder(settings, name)
    except WorkspaceError as error:
        return [str(error)]
    nearest = next(path for path in (folder.root, *folder.root.parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.R_OK | os.W_OK | os.X_OK)):
        return [f"{nearest} is not a folder that cornbot can use. Check workspaces.{name}.path."]
    if nearest != folder.root:
        return []
    found = scan(folder, os.environ)
    broken = [f"{r.label}: {r.error}" for r in found.resources if r.error]
    for server in found.servers:
        for program in server.command[:1]:
            place = str(folder.root / server.cwd / program) if "/" in program else program
            if not shutil.which(place, path=server.env.get("PATH")):
                broken.append(f'server {server.name}: cannot find its "command". Install it.')
    return broken
