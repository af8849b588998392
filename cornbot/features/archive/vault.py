"""Read and write the vault, which is the folder of archives.

Every method blocks, so call it off the event loop. A write goes to a hidden draft first, which is
then renamed, so a crash leaves each archive either as it was or complete. Writers take a lock on
the folder, because a command such as `cornbot import` may run beside the daemon.
"""

import errno
import fcntl
import os
import stat
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from cornbot.core.errors import StorageError
from cornbot.core.ids import RoomId
from cornbot.core.text_decoding import DecodedText, decode_text
from cornbot.features.archive import archive_format
from cornbot.features.archive.archive_format import Block
from cornbot.features.archive.paths import filed_under

DRAFT = ".cornbot-draft"
"""The name of every draft starts with this."""
_HEAD_BYTES = 16 * 1024
# A character takes at most four bytes. That is doubled to leave space for the markers.
_BYTES_PER_CHAR = 8
_UTF8_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_TEMPORARY_ERRORS = (
    errno.EIO,
    errno.EAGAIN,
    errno.EMFILE,
    errno.ENFILE,
    errno.ENOMEM,
    errno.ESTALE,
    errno.ETIMEDOUT,
    errno.ENOTCONN,
    errno.EHOSTDOWN,
)


class Unreadable(StorageError):
    """The path does not name a text file inside the vault."""


class VaultUnavailable(Unreadable):
    """The disk or the system failed, so the same read may work later."""


@dataclass(frozen=True, slots=True)
class StoredArchive:
    """An archive as it was read."""

    path: str
    """Relative to the vault, with links resolved."""
    room: RoomId | None
    """The room that it is filed under, whose members may read it."""
    fields: Mapping[str, str]
    """The front matter."""
    text: str
    """The body or its tail, markers included. `archive_format.parse` splits it into messages."""


@dataclass(frozen=True, slots=True)
class NewArchive:
    """An archive to write. If the file exists, it only gains the blocks that it lacks."""

    path: str
    fields: Mapping[str, str | None]
    blocks: Sequence[Block]


class Vault:
    """The archives in one folder. Reads raise Unreadable, and writes StorageError."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._thread_lock = threading.Lock()

    def write(self, path: str, fields: Mapping[str, str | None], blocks: Sequence[Block]) -> None:
        """Create the archive, or add to it the blocks that it lacks. Safe to repeat."""
        self.write_all([NewArchive(path, fields, blocks)])

    def write_all(self, archives: Iterable[NewArchive]) -> None:
        """Write archives with different paths. If one cannot be written, none is changed."""
        with self._write_lock():
            _replace_files(
                (self._locate(archive.path)[0], text.encode(errors="replace"))
                for archive in archives
                if (text := self._text_after_filing(archive))
            )

    def erase(self, path: str, ids: str | Collection[str]) -> None:
        """Remove the messages that name these ids. The rest of the file keeps its encoding."""
        with self._write_lock():
            with self._open(path) as (file, real):
                data = file.read()
            # Markers are ASCII, so all other bytes can pass through without being understood.
            encoding, errors = "utf-8", "surrogateescape"
            if _is_wide(data):
                encoding, errors = _decode(data, path).encoding, "replace"
            text = data.decode(encoding, errors)
            if (rest := archive_format.without(text, ids)) != text:
                _replace_files([(self._locate(real)[0], rest.encode(encoding, errors))])

    def delete(self, path: str) -> None:
        """Delete an archive. An empty folder goes too, because its name identifies the room."""
        with self._write_lock():
            target, real = self._locate(path)
            target.unlink(missing_ok=True)
            if "/" in real:
                with suppress(OSError):
                    target.parent.rmdir()
            _sync_folders([target.parent, target.parent.parent])

    def drop_draft(self, path: str) -> None:
        """Remove what a write left behind when its process was killed."""
        with suppress(StorageError), self._write_lock():
            (self.folder / path).unlink()

    def tail(self, path: str, chars: int) -> StoredArchive:
        """Return the front matter and the last `chars` characters, reading only the two ends."""
        with self._open(path) as (file, real):
            start = file.seek(0, os.SEEK_END) - chars * _BYTES_PER_CHAR
            # A multiple of four is the start of a code unit in UTF-16 and UTF-32.
            start = 0 if start < _HEAD_BYTES else start - start % 4
            file.seek(start)
            end = file.read(chars * _BYTES_PER_CHAR + _HEAD_BYTES)
            file.seek(0)
            head = file.read(_HEAD_BYTES) if start else end
        # Each piece has to start and end with a whole character, or its encoding is misjudged.
        if start and _is_wide(head):
            end = head[:4] + end
        elif start:
            head = head[: head.rfind(b"\n") + 1]
            end = end.lstrip(_UTF8_CONTINUATION_BYTES)
        text = _decode(end, path).text
        front = _decode(head, path).text if start else text
        return _archive(real, front, archive_format.tail(text, chars, whole=not start))

    def read(self, path: str) -> StoredArchive:
        with self._open(path) as (file, real):
            text = _decode(file.read(), path).text
        return _archive(real, text, archive_format.body(text))

    def _text_after_filing(self, archive: NewArchive) -> str | None:
        """Return the file's new content, or None if it already has every block."""
        if not self._locate(archive.path)[0].exists():
            front = archive_format.front_matter(archive.fields)
            return front + archive_format.render(archive.blocks)
        with self._open(archive.path) as (file, _):
            text = _decode(file.read(), archive.path).text
        present = set(archive_format.ids_in(archive_format.body(text)))
        missing = [block for block in archive.blocks if block.ids[0] not in present]
        return text + archive_format.render(missing) if missing else None

    def _locate(self, path: str) -> tuple[Path, str]:
        """Resolve links. Returns the absolute path, and the path within the vault."""
        if not path or path.startswith("/") or ".." in path.replace("\\", "/").split("/"):
            raise Unreadable(f"{path[:200]!r} is not a path inside the vault.")
        try:
            root = Path(os.path.realpath(self.folder))
            target = Path(os.path.realpath(root / path))
            return target, target.relative_to(root).as_posix()
        except (OSError, ValueError):
            raise Unreadable(f"{path[:200]!r} does not lead to a file in the vault.") from None

    @contextmanager
    def _open(self, path: str) -> Iterator[tuple[BinaryIO, str]]:
        target, real = self._locate(path)
        try:
            # Without O_NONBLOCK, opening a named pipe would wait for ever.
            descriptor = os.open(target, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                    raise Unreadable(f"{path[:200]!r} in the vault is not a regular file.")
                with os.fdopen(descriptor, "rb", closefd=False) as file:
                    yield file, real
            finally:
                os.close(descriptor)
        except OSError as error:
            kind = VaultUnavailable if error.errno in _TEMPORARY_ERRORS else Unreadable
            raise kind(f"Cannot read {path[:200]!r} in the vault: {error.strerror}.") from error

    @contextmanager
    def _write_lock(self) -> Iterator[None]:
        """Keep other writers out, and turn the system's errors into StorageError."""
        try:
            with self._thread_lock:
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                descriptor = os.open(self.folder, os.O_RDONLY)
                try:
                    # Some network file systems cannot lock a folder.
                    with suppress(OSError):
                        fcntl.flock(descriptor, fcntl.LOCK_EX)
                    yield
                finally:
                    os.close(descriptor)
        except OSError as error:
            raise StorageError(
                f"Cannot write to the vault: {error.strerror}. Check that the folder named by "
                "storage.vault has free space, and that cornbot's user may write there."
            ) from error


def _archive(path: str, head: str, text: str) -> StoredArchive:
    fields = archive_format.fields(head[:_HEAD_BYTES])
    return StoredArchive(path, filed_under(path, fields.get("room")), fields, text)


def _is_wide(data: bytes) -> bool:
    """Whether ASCII takes more than one byte in this file, as it does in UTF-16 and UTF-32."""
    return b"\0" in data[:64]


def _decode(data: bytes, path: str) -> DecodedText:
    # Older archives may have a zero byte in a message, which would make the file look binary.
    decoded = decode_text(data if _is_wide(data) else data.replace(b"\0", b""))
    if decoded.is_binary:
        raise Unreadable(f"{path[:200]!r} in the vault is not a text file.")
    return decoded


def _replace_files(contents: Iterable[tuple[Path, bytes]]) -> None:
    """Write every draft before renaming any, so that a full disk changes nothing."""
    drafts: dict[Path, Path] = {}
    try:
        for target, data in contents:
            target.parent.mkdir(mode=0o700, exist_ok=True)
            drafts[target] = target.with_name(f"{DRAFT}{len(drafts) or ''}")
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
            with os.fdopen(os.open(drafts[target], flags, 0o600), "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        for target, draft in drafts.items():
            draft.replace(target)
    except BaseException:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()
        raise
    # `!clear` resets the session next, so the names of the file and its folder must be on disk.
    _sync_folders({folder for target in drafts for folder in target.parents[:2]})


def _sync_folders(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
