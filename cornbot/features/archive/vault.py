"""The folder of archives. Every method blocks, so call it off the event loop."""

import errno
import os
import stat
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from cornbot.core.errors import StorageError
from cornbot.core.ids import RoomId
from cornbot.features.archive import archive_format
from cornbot.features.archive.archive_format import Block
from cornbot.features.archive.encoding import decode, wide_codec
from cornbot.features.archive.paths import filed_under

DRAFT = ".cornbot-draft"
_HEAD_BYTES = 16 * 1024
# Four bytes for a character at worst, and as much again for the marks.
_BYTES_PER_CHAR = 8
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
    """A path that names no archive."""


class VaultUnavailable(Unreadable):
    """The disk or the system failed, so the same read may work later."""


@dataclass(frozen=True, slots=True)
class Archive:
    path: str
    """Relative to the vault, with links resolved."""
    room: RoomId | None
    fields: Mapping[str, str]
    text: str
    """All of the body or its tail, with the marks that name each message."""


class Vault:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._writing = threading.Lock()

    def file(self, path: str, fields: Mapping[str, str | None], blocks: Sequence[Block]) -> None:
        """Create the archive, or add to it the blocks that it lacks. Safe to repeat."""
        with self._changing(path) as target:
            if not target.exists():
                _replace(
                    target,
                    _utf8(archive_format.front_matter(fields) + archive_format.render(blocks)),
                )
                return
            with self._open(path) as (file, _):
                data = file.read()
            text = decode(data, wide_codec(data))
            present = set(archive_format.ids_in(text))
            if missing := [block for block in blocks if block.ids[0] not in present]:
                _replace(target, _utf8(text + archive_format.render(missing)))

    def erase(self, path: str, event_id: str) -> None:
        """Remove one event's words, leaving every other byte as it was."""
        with self._changing(path) as target:
            with self._open(path) as (file, _):
                data = file.read()
            wide = wide_codec(data)
            codec = (wide, "replace") if wide else ("utf-8", "surrogateescape")
            text = data.decode(*codec)
            if (rest := archive_format.without(text, event_id)) != text:
                _replace(target, rest.encode(*codec))

    def drop_draft(self, path: str) -> None:
        """Remove what a write left behind when its process was killed."""
        with self._writing, suppress(OSError):
            (self.folder / path).unlink()

    def tail(self, path: str, chars: int) -> Archive:
        """Reads only the file's two ends, whatever its size."""
        with self._open(path) as (file, real):
            head = file.read(_HEAD_BYTES)
            wide = wide_codec(head)
            start = file.seek(0, os.SEEK_END) - chars * _BYTES_PER_CHAR
            # A multiple of four is the start of a code unit in every encoding.
            start = 0 if start < _HEAD_BYTES else start - start % 4
            file.seek(start)
            end = decode(file.read(chars * _BYTES_PER_CHAR + _HEAD_BYTES), wide)
        return _archive(real, decode(head, wide), archive_format.tail(end, chars, whole=not start))

    def read(self, path: str) -> Archive:
        with self._open(path) as (file, real):
            data = file.read()
        text = decode(data, wide_codec(data))
        return _archive(real, text[:_HEAD_BYTES], archive_format.body(text))

    def _locate(self, path: str) -> tuple[Path, str]:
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
    def _changing(self, path: str) -> Iterator[Path]:
        try:
            with self._writing:
                target, _ = self._locate(path)
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                target.parent.mkdir(mode=0o700, exist_ok=True)
                yield target
        except OSError as error:
            raise StorageError(
                f"Cannot write to the vault: {error.strerror}. Check that the folder named by "
                "storage.vault has free space, and that cornbot's user may write there."
            ) from error


def _archive(path: str, head: str, text: str) -> Archive:
    fields = archive_format.fields(head)
    return Archive(path, filed_under(path, fields.get("room")), fields, text)


def _utf8(text: str) -> bytes:
    return text.encode(errors="replace")


def _replace(target: Path, data: bytes) -> None:
    draft = target.with_name(DRAFT)
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
        with os.fdopen(os.open(draft, flags, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        raise
    # The session is reset next, so the new name must outlast a power cut, as must its folder's.
    for folder in (target.parent, target.parent.parent):
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
