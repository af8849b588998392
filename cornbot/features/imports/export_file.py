"""Read an export as people get it: a zip file, the folder it unpacks to, or the JSON inside.

ChatGPT and Claude both write `conversations.json`. ChatGPT splits a long history into
`conversations-000.json` and so on, and its privacy portal wraps the zip file in another. Element
writes one JSON file, which it zips as `export.json` if attachments are included.
"""

import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from cornbot.core.errors import CornbotError
from cornbot.core.ids import Json, UserId
from cornbot.features.imports import chatgpt, claude, element
from cornbot.features.imports.conversation import Conversation

_CONVERSATIONS_FILE = re.compile(r"conversations(-\d+)?\.json|export\.json")
_INNER_ZIP = re.compile(r"conversations.*\.zip", re.I)
_DOWNLOAD_AGAIN = "Download or export it again."
_EXPECTED = (
    "Give the zip file or the conversations.json from ChatGPT or Claude, or a chat that Element "
    "exported with the format set to JSON."
)


class BadExport(CornbotError):
    """The file cannot be imported. The message says why, and what to do."""


@dataclass(frozen=True, slots=True)
class _JsonFile:
    name: str
    size: int
    open: Callable[[], IO[bytes]]


def read_export(path: Path, bot: UserId, max_bytes: int) -> list[Conversation]:
    """Return every conversation of the export, or raise BadExport.

    `max_bytes` limits the JSON, unpacked. Pictures and other files in a zip are never read.
    """
    try:
        with ExitStack() as stack:
            files = _find_json_files(path, stack)
            if not files:
                raise BadExport(f"{path} holds no conversations. {_EXPECTED}")
            if (size := sum(file.size for file in files)) > max_bytes:
                raise BadExport(
                    f"{path} holds {size:,} bytes of JSON, and limits.import_bytes allows "
                    f"{max_bytes:,}. Raise that limit, or import its files one at a time."
                )
            return [each for file in files for each in _parse(file, bot)]
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError):
        raise BadExport(f"{path} is a damaged or incomplete zip file. {_DOWNLOAD_AGAIN}") from None
    except RuntimeError:
        raise BadExport(
            f"{path} has a password, or an unusual kind of compression. Unpack it, and import the "
            "folder."
        ) from None
    except OSError as error:
        raise BadExport(f"Cannot read {path}: {error.strerror or 'it is damaged'}.") from None


def _find_json_files(path: Path, stack: ExitStack) -> list[_JsonFile]:
    if path.is_dir():
        found = sorted(p for p in path.rglob("*.json") if _CONVERSATIONS_FILE.fullmatch(p.name))
        return [_on_disk(each) for each in found]
    file = _on_disk(path)
    with file.open() as start:
        is_zip = start.read(2) == b"PK"
    if not is_zip:
        return [file]
    outer = stack.enter_context(zipfile.ZipFile(path))
    files = list(_in_zip(outer, path))
    for member in outer.infolist():
        if _INNER_ZIP.fullmatch(_base_name(member)):
            inner = stack.enter_context(
                zipfile.ZipFile(stack.enter_context(_open_member(outer, member)))
            )
            files += _in_zip(inner, path)
    return files


def _on_disk(path: Path) -> _JsonFile:
    size = path.stat().st_size
    if not path.is_file():
        raise BadExport(f"{path} is not a regular file. Save the export to a file first.")
    return _JsonFile(str(path), size, lambda: path.open("rb"))


def _in_zip(archive: zipfile.ZipFile, path: Path) -> Iterator[_JsonFile]:
    """Yield the files with a known name, or else the only JSON file, whatever its name."""
    # macOS adds a hidden companion for each file that it zips.
    members = [m for m in archive.infolist() if re.fullmatch(r"[^.].*\.json", _base_name(m))]
    known = [member for member in members if _CONVERSATIONS_FILE.fullmatch(_base_name(member))]
    for member in known or (members if len(members) == 1 else []):
        # zipfile never returns more than `file_size` bytes, so a zip file cannot evade the size
        # limit by declaring a false size.
        name = f"{_base_name(member)} in {path}"
        yield _JsonFile(name, member.file_size, partial(_open_member, archive, member))


def _open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    # zipfile unpacks bzip2 and LZMA without any bound on memory. No exporter uses them.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise NotImplementedError("unsupported compression")
    return archive.open(member)


def _base_name(member: zipfile.ZipInfo) -> str:
    return PurePosixPath(member.filename.replace("\\", "/")).name


def _parse(file: _JsonFile, bot: UserId) -> list[Conversation]:
    document = _load_json(file)
    if isinstance(document, dict):
        if element.is_export(document):
            return element.parse(document, bot)
        document = document.get("conversations")
    items = document if isinstance(document, list) else [document]
    conversations = [item for item in items if isinstance(item, Conversation)]
    if items and not conversations:
        raise BadExport(f"{file.name} is not an export that cornbot knows. {_EXPECTED}")
    if unknown := len(items) - len(conversations):
        conversations.append(Conversation(conversations[0].source, "", "", None, [], unknown))
    return conversations


def _load_json(file: _JsonFile) -> object:
    with file.open() as stream:
        data = stream.read(file.size)
    try:
        return json.loads(data, object_hook=_parse_if_conversation)
    except json.JSONDecodeError as error:
        if not error.doc[:1000].lstrip().startswith(("[", "{")):
            problem = "is not JSON" if error.doc.strip() else "is empty"
            raise BadExport(f"{file.name} {problem}. {_EXPECTED}") from None
        raise BadExport(
            f"{file.name} is cut short or damaged, at line {error.lineno}, column {error.colno}. "
            + _DOWNLOAD_AGAIN
        ) from None
    except UnicodeDecodeError:
        raise BadExport(
            f"{file.name} is not UTF-8 text: it is cut short, was saved in another encoding, or is "
            f"another kind of file. {_EXPECTED}"
        ) from None
    except (RecursionError, ValueError):
        raise BadExport(f"{file.name} is not an export that cornbot knows. {_EXPECTED}") from None


def _parse_if_conversation(raw: Json) -> object:
    """Parse each conversation as soon as it is read, which frees the bulk of its JSON."""
    if chatgpt.is_conversation(raw):
        return chatgpt.parse(raw)
    return claude.parse(raw) if claude.is_conversation(raw) else raw
