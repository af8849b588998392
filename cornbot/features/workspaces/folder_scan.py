"""Find the instructions, skills and MCP servers in a workspace's folder."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from cornbot.features.workspaces import skill_file_parser
from cornbot.features.workspaces.confined_files import (
    PathMissing,
    WorkspaceFolder,
    decode,
    should_search,
)
from cornbot.features.workspaces.errors import WorkspaceError
from cornbot.features.workspaces.mcp import config
from cornbot.features.workspaces.mcp.config import ServerEntry
from cornbot.features.workspaces.snapshots import Resource, digest

MAX_ENTRIES = 20_000
MAX_SKILLS = 200
MAX_INSTRUCTION_FILES = 50
INSTRUCTION_BYTES = 32 * 2**10
"""The limit for all AGENTS.md files together. More would crowd a small model's context."""
FILE_BYTES = 2**20
_SKILL_FOLDERS = (".agents/skills", ".claude/skills")

Stamp = tuple[int, int, int] | None


@dataclass(slots=True)
class Scan:
    """What a scan found, with enough about each file to notice when it changes."""

    resources: list[Resource] = field(default_factory=list)
    servers: list[ServerEntry] = field(default_factory=list)
    repositories: list[Path] = field(default_factory=list)
    """Every `.git` that was seen."""
    stamps: dict[Path, Stamp] = field(default_factory=dict)

    def is_stale(self) -> bool:
        return any(_stamp(path) != stamp for path, stamp in self.stamps.items())

    def watch(self, path: Path) -> None:
        """Record a file's inode, size and change time, for `is_stale`.

        Call this before reading the file, so that no change is missed.
        """
        self.stamps[path] = _stamp(path)


def scan(folder: WorkspaceFolder, environ: Mapping[str, str]) -> Scan:
    """Read the folder, which blocks. Whatever is broken becomes a failed resource."""
    found = Scan()
    _instructions(folder, found)
    _skills(folder, found)
    _servers(folder, environ, found)
    return found


def servers_text(folder: WorkspaceFolder) -> str | None:
    """Return the text of `.mcp.json`, or None if there is none. This blocks."""
    name = config.FILE_NAME
    # If this file is missing, the sandbox puts an empty folder in its place while a shell command
    # runs. So a folder counts as no file.
    if not os.path.lexists(folder.root / name) or os.path.isdir(folder.root / name):  # noqa: PTH112
        return None
    data, size = replace(folder, hidden=frozenset()).read(name, FILE_BYTES)
    if size > FILE_BYTES:
        raise WorkspaceError(f"it has {size:,} bytes, and the limit is {FILE_BYTES:,}.")
    return decode(name, data).text


def _instructions(folder: WorkspaceFolder, found: Scan) -> None:
    found.watch(folder.root)
    # Look for the top-level AGENTS.md by name, because a very large folder is not listed in full.
    paths = ["AGENTS.md"] if os.path.lexists(folder.root / "AGENTS.md") else []
    notes, seen = [], 0
    try:
        for entry in folder.walk(".", MAX_ENTRIES):
            seen += 1
            if should_search(entry):
                found.watch(folder.root / entry.path)
            elif entry.name == ".git":
                found.repositories.append(folder.root / entry.path)
            elif entry.name == "AGENTS.md" and entry.path != "AGENTS.md":
                paths.append(entry.path)
    except WorkspaceError as error:
        found.resources.append(Resource("folder", "the folder", error=str(error)))
        return
    if seen == MAX_ENTRIES:
        notes.append(f"only its first {MAX_ENTRIES:,} entries were searched for AGENTS.md")
    if len(paths) > MAX_INSTRUCTION_FILES:
        notes.append(f"only its first {MAX_INSTRUCTION_FILES} AGENTS.md files were read")
    if notes:
        found.resources.append(Resource("folder", "the folder", note="; ".join(notes)))
    left = INSTRUCTION_BYTES
    for path in paths[:MAX_INSTRUCTION_FILES]:
        found.watch(folder.root / path)
        try:
            data, size = folder.read(path, left)
            text = decode(path, data).text.strip()
        except WorkspaceError as error:
            found.resources.append(Resource("instructions", path, error=str(error)))
            continue
        left -= len(data)
        note = f"cut after {len(data):,} of {size:,} bytes" if len(data) < size else None
        found.resources.append(Resource("instructions", path, text, note=note))


def _skills(folder: WorkspaceFolder, found: Scan) -> None:
    by_name: dict[str, Resource] = {}
    for parent in _SKILL_FOLDERS:
        found.watch(folder.root / parent)
        try:
            entries = folder.entries(parent, MAX_ENTRIES)
        except PathMissing:
            continue
        except WorkspaceError as error:
            found.resources.append(Resource("folder", parent, error=str(error)))
            continue
        entries = [e for e in entries if (e.is_folder or e.is_link) and e.name[0] != "."]
        if len(entries) > MAX_SKILLS:
            note = f"only its first {MAX_SKILLS} skills were read"
            found.resources.append(Resource("folder", parent, note=note))
        for entry in entries[:MAX_SKILLS]:
            path = f"{entry.path}/SKILL.md"
            found.watch(folder.root / path)
            skill = _skill(folder, path, entry.name)
            first = by_name.setdefault(skill.name, skill)
            # The same skill is often copied or linked into both folders.
            if first.digest != skill.digest:
                error_text = skill.error or f"{first.path} already has the name {skill.name}."
                by_name[path] = Resource("skill", entry.path, path=path, error=error_text)
    found.resources += by_name.values()


def _skill(folder: WorkspaceFolder, path: str, folder_name: str) -> Resource:
    try:
        text = decode(path, folder.read(path, FILE_BYTES).data).text
        skill = skill_file_parser.parse(text, folder_name)
    except WorkspaceError as error:
        return Resource("skill", folder_name, path=path, error=str(error))
    most = skill_file_parser.MAX_DESCRIPTION_CHARS
    note = f"description cut after {most} characters" if len(skill.description) > most else None
    return Resource("skill", skill.name, skill.description[:most], path, digest(text), note=note)


def _servers(folder: WorkspaceFolder, environ: Mapping[str, str], found: Scan) -> None:
    name = config.FILE_NAME
    found.watch(folder.root / name)
    try:
        if (text := servers_text(folder)) is None:
            return
        found.servers, broken = config.parse(text, environ, folder.root)
    except WorkspaceError as error:
        found.resources.append(Resource("config", name, error=str(error)))
    else:
        found.resources += [Resource("config", name), *broken]


def _stamp(path: Path) -> Stamp:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_ctime_ns
