"""The tools that read, list, search and change files. Each blocks, and returns its result."""

import codecs
import difflib
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from cornbot.features.workspaces import skill_file_parser
from cornbot.features.workspaces.confined_files import PathMissing, WorkspaceFolder, decode
from cornbot.features.workspaces.errors import WorkspaceError
from cornbot.features.workspaces.folder_scan import FILE_BYTES, MAX_ENTRIES

_MAX_FILE_BYTES = 16 * 2**20
# Comparing two texts takes quadratic time.
_MAX_DIFFED_LINES = 3000
_MAX_DIFFED_BYTES = 2**18
_MAX_LISTED = 500
_MAX_MATCHES = 200
_MAX_SEARCHED = 128 * 2**20


def read_file(
    folder: WorkspaceFolder, max_bytes: int, path: str, offset: int = 1, limit: int | None = None
) -> str:
    data, size = folder.read(path, _MAX_FILE_BYTES)
    lines = decode(path, data).text.splitlines(keepends=True)
    if offset > max(len(lines), 1):
        raise WorkspaceError(f"{path} has only {len(lines)} lines that can be read.")
    wanted = "".join(lines[offset - 1 :][:limit]).encode()
    text = wanted[:max_bytes].decode(errors="ignore")
    if len(wanted) > max_bytes:
        # Count the complete lines. The added dot makes sure that the text ends in an incomplete
        # line, so exactly one line has to be subtracted.
        if whole := len(f"{text}.".splitlines()) - 1:
            text = "".join(lines[offset - 1 :][:whole])
            return f"{text}\n[cut: {path} has {size:,} bytes. Go on with offset {offset + whole}.]"
        onward = f" Go on with offset {offset + 1}." if offset < len(lines) else ""
        return (
            f"{text}\n[cut inside line {offset}, which has {len(lines[offset - 1]):,} characters. "
            f"Use search_files or the shell for the rest of it.{onward}]"
        )
    if size > len(data) and limit is None:
        return f"{text}\n[cut: only the first {_MAX_FILE_BYTES >> 20} MiB can be read.]"
    return text or "(the file is empty)"


def list_files(folder: WorkspaceFolder, path: str = ".", recursive: bool = False) -> str:
    found = list((folder.walk if recursive else folder.entries)(path, MAX_ENTRIES))
    names = sorted(entry.path + "/" * entry.is_folder for entry in found[:_MAX_LISTED])
    if len(found) > _MAX_LISTED:
        names.append(f"[cut: only the first {_MAX_LISTED} entries are listed.]")
    return "\n".join(names) or "(the folder is empty)"


def search_files(folder: WorkspaceFolder, query: str, path: str = ".", glob: str = "*") -> str:
    wanted = query.casefold()
    if not wanted:
        raise WorkspaceError('"query" must not be empty.')
    entries = [] if folder.locate(path).is_file() else list(folder.walk(path, MAX_ENTRIES))
    files = [e.path for e in entries if not e.is_folder] if entries else [path]
    pattern = glob.removeprefix("**/")
    matches: list[str] = []
    left, whole = _MAX_SEARCHED, len(entries) < MAX_ENTRIES
    for file in files:
        if len(matches) > _MAX_MATCHES or left <= 0:
            whole = False
            break
        if not (fnmatchcase(file, pattern) or fnmatchcase(file.rpartition("/")[2], pattern)):
            continue
        # Pictures, and links that lead out, are skipped.
        with suppress(WorkspaceError):
            data, size = folder.read(file, FILE_BYTES)
            left -= len(data)
            for number, line in enumerate(decode(file, data).text.splitlines(), 1):
                if len(matches) <= _MAX_MATCHES and (at := line.casefold().find(wanted)) >= 0:
                    matches.append(f"{file}:{number}: {line[max(at - 100, 0) : at + 200].strip()}")
            whole = whole and size == len(data)
    text = "\n".join(matches[:_MAX_MATCHES]) or "No line contains that."
    if not whole or len(matches) > _MAX_MATCHES:
        text += "\n[cut: not everything was searched. Narrow the query, the path or the glob.]"
    return text


def write_file(folder: WorkspaceFolder, path: str, content: str) -> str:
    data = content.encode(errors="replace")
    folder.write(path, data)
    return f"Wrote {len(data):,} bytes to {path}."


def edit_file(
    folder: WorkspaceFolder, path: str, old_text: str, new_text: str, replace_all: bool = False
) -> str:
    """Replace a passage, keeping the file's encoding and line endings."""
    edited = _edit(folder, path, old_text, new_text, replace_all)
    folder.write(path, edited.data)
    return f"Replaced {edited.passages} passage{'s' * (edited.passages > 1)} in {path}."


def preview(
    folder: WorkspaceFolder, path: str, content: str | None = None, **edit: Any
) -> str | None:
    """Return the diff that `write_file` or `edit_file` would make, given the same arguments.

    Return None if there is none to show. The call itself reports whatever is wrong with it.
    """
    try:
        try:
            data, size = folder.read(path, _MAX_DIFFED_BYTES)
        except PathMissing:
            data, size = b"", 0
        if size > len(data):
            return None
        old = decode(path, data).text if data else ""
        new = decode(path, _edit(folder, path, **edit).data).text if content is None else content
    except WorkspaceError:
        return None
    before, after = old.splitlines(), new.splitlines()
    if max(len(before), len(after)) > _MAX_DIFFED_LINES or len(new) > _MAX_DIFFED_BYTES:
        return None
    # The first two lines would only name the file again.
    return "\n".join(list(difflib.unified_diff(before, after, n=2, lineterm=""))[2:]) or None


class _Edited(NamedTuple):
    data: bytes
    passages: int


def _edit(
    folder: WorkspaceFolder, path: str, old_text: str, new_text: str, replace_all: bool = False
) -> _Edited:
    data, size = folder.read(path, _MAX_FILE_BYTES)
    if size > len(data):
        raise WorkspaceError(f"{path} is over {_MAX_FILE_BYTES >> 20} MiB, too large to edit.")
    encoding = decode(path, data).encoding
    if encoding == "utf-16":
        encoding = "utf-16-le" if data.startswith(codecs.BOM_UTF16_LE) else "utf-16-be"
    try:
        text = data.decode(encoding)
        if "\r\n" in text and (old_text not in text or "\n" not in old_text):
            old_text, new_text = (
                part.replace("\r\n", "\n").replace("\n", "\r\n") for part in (old_text, new_text)
            )
        count = text.count(old_text) if old_text else 0
        if count == 0:
            raise WorkspaceError(f"old_text is not in {path}. Read the file, and copy it exactly.")
        if count > 1 and not replace_all:
            raise WorkspaceError(
                f"old_text occurs {count} times in {path}. Give more of it, or set replace_all."
            )
        if len(text) + count * (len(new_text) - len(old_text)) > _MAX_FILE_BYTES:
            raise WorkspaceError(f"That would take {path} past {_MAX_FILE_BYTES >> 20} MiB.")
        return _Edited(text.replace(old_text, new_text).encode(encoding), count)
    except UnicodeError:
        raise WorkspaceError(f"{path} cannot be edited in its encoding, {encoding}.") from None


def load_skill(folder: WorkspaceFolder, path: str) -> str:
    home = path.rpartition("/")[0]
    skill = skill_file_parser.parse(
        decode(path, folder.read(path, FILE_BYTES).data).text, home.rpartition("/")[2]
    )
    return f"Skill {skill.name}. Its files are in {home}/.\n\n{skill.body}"
