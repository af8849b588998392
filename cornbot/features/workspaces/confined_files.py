"""Read, write and list a workspace's files, without following a path or a link out of it."""

import errno
import os
import secrets
import stat
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cornbot.core.text_decoding import DecodedText, decode_text
from cornbot.features.workspaces.errors import WorkspaceError

_DEPENDENCY_FOLDERS = frozenset({"node_modules", "__pycache__", "venv", "site-packages"})
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC


class PathMissing(WorkspaceError):
    """The file or folder does not exist."""


class FileStart(NamedTuple):
    data: bytes
    size: int
    """The size of the whole file."""


@dataclass(frozen=True, slots=True)
class FolderEntry:
    """A file or folder in a listing. Its path starts at the top of the workspace."""

    path: str
    is_folder: bool
    is_link: bool

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


@dataclass(frozen=True, slots=True)
class WorkspaceFolder:
    """A workspace's folder, with the paths in it that tools may not read or may not change.

    The paths in the fields are absolute, with their links resolved. All methods block.
    """

    root: Path
    hidden: frozenset[Path] = frozenset()
    read_only: frozenset[Path] = frozenset()
    locked: str | None = None
    """If set, every write is refused, and this is the reason."""

    def locate(self, path: str) -> Path:
        """Resolve a path. Raises WorkspaceError unless a tool may read what it leads to."""
        try:
            real = Path(os.path.realpath(self.root / path))
        except ValueError:
            raise WorkspaceError(f"{path!r} is not a valid path.") from None
        if not real.is_relative_to(self.root):
            raise WorkspaceError(f"{path} is outside the workspace. Use a path inside it.")
        if _under(real, self.hidden):
            raise WorkspaceError(f"{path} may hold secrets, so tools cannot read or change it.")
        return real

    def locate_writable(self, path: str) -> Path:
        real = self.locate(path)
        parts = [part.casefold() for part in real.relative_to(self.root).parts]
        if not parts:
            raise WorkspaceError("The path must name a file, not the workspace itself.")
        if self.root in self.read_only:
            raise WorkspaceError(
                "The whole workspace is read-only for tools: read_only says so, or code is loaded "
                "from its top folder (PYTHONPATH, PATH). An operator can move that to a subfolder."
            )
        if ".git" in parts or _under(real, self.read_only):
            raise WorkspaceError(
                f"{path} is read-only for tools, since it can decide what runs outside the "
                "sandbox. An operator must change it by hand."
            )
        return real

    def read(self, path: str, limit: int) -> FileStart:
        """Read at most `limit` bytes of a file."""
        real = self.locate(path)
        with (
            _as_workspace_error(path),
            self._opened(real.parent if real != self.root else real) as parent,
        ):
            # Without O_NONBLOCK, opening a named pipe would wait for ever.
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CLOEXEC
            descriptor = os.open(real.name if real != self.root else ".", flags, dir_fd=parent)
            try:
                found = os.fstat(descriptor)
                if not stat.S_ISREG(found.st_mode):
                    what = "a folder" if stat.S_ISDIR(found.st_mode) else "not a regular file"
                    raise WorkspaceError(f"{path} is {what}.")
                with os.fdopen(descriptor, "rb", closefd=False) as file:
                    return FileStart(file.read(min(limit, found.st_size)), found.st_size)
            finally:
                os.close(descriptor)

    def write(self, path: str, data: bytes) -> None:
        """Replace the file in one step, which also leaves any hard link's other name untouched."""
        real = self.locate_writable(path)
        with _as_workspace_error(path), self._opened(real.parent, create=True) as parent:
            mode = 0o600
            with suppress(FileNotFoundError):
                mode = os.stat(real.name, dir_fd=parent, follow_symlinks=False).st_mode & 0o777
            draft = f".cornbot-{secrets.token_hex(8)}"
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(data)
                    file.flush()
                    os.fchmod(descriptor, mode)
                    os.fsync(descriptor)
                os.replace(draft, real.name, src_dir_fd=parent, dst_dir_fd=parent)
            except OSError:
                os.unlink(draft, dir_fd=parent)
                raise

    def entries(self, path: str, limit: int) -> list[FolderEntry]:
        """Return at most `limit` of a folder's entries, by name."""
        real = self.locate(path)
        prefix = "" if real == self.root else f"{real.relative_to(self.root)}/"
        hidden = {secret.name for secret in self.hidden if secret.parent == real}
        found: list[FolderEntry] = []
        with _as_workspace_error(path), self._opened(real) as folder, os.scandir(folder) as listing:
            for item in listing:
                if len(found) == limit:
                    break
                if item.name not in hidden:
                    is_folder = item.is_dir(follow_symlinks=False)
                    found.append(FolderEntry(prefix + item.name, is_folder, item.is_symlink()))
        return sorted(found, key=lambda entry: entry.path)

    def walk(self, path: str, limit: int) -> Iterator[FolderEntry]:
        """Yield at most `limit` entries, breadth first, skipping links and dependency folders."""
        waiting = deque(self.entries(path, limit))
        limit -= len(waiting)
        while waiting:
            entry = waiting.popleft()
            yield entry
            if limit and should_search(entry):
                with suppress(WorkspaceError):
                    inside = self.entries(entry.path, limit)
                    waiting.extend(inside)
                    limit -= len(inside)

    @contextmanager
    def _opened(self, real: Path, *, create: bool = False) -> Iterator[int]:
        # Each part is opened without following links, in case one was swapped in after `locate`.
        descriptor = os.open(self.root, _DIRECTORY)
        try:
            for part in real.relative_to(self.root).parts:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(part, 0o700, dir_fd=descriptor)
                inner = os.open(part, _DIRECTORY | os.O_NOFOLLOW, dir_fd=descriptor)
                os.close(descriptor)
                descriptor = inner
            yield descriptor
        finally:
            os.close(descriptor)


def should_search(entry: FolderEntry) -> bool:
    return (
        entry.is_folder and not entry.name.startswith(".") and entry.name not in _DEPENDENCY_FOLDERS
    )


def decode(path: str, data: bytes) -> DecodedText:
    """Decode a file, or its start. Raises WorkspaceError if it is not text."""
    decoded = decode_text(data)
    if decoded.is_binary:
        raise WorkspaceError(f"{path} is not a text file. If it should be, save it as UTF-8.")
    return decoded


def _under(path: Path, places: frozenset[Path]) -> bool:
    # Letter case is ignored because some file systems ignore it.
    folded = f"{path}/".casefold()
    return any(folded.startswith(f"{place}/".casefold()) for place in places)


@contextmanager
def _as_workspace_error(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise PathMissing(f"{path} does not exist.") from None
    except OSError as error:
        reason = "its links form a loop" if error.errno == errno.ELOOP else error.strerror
        raise WorkspaceError(f"Cannot use {path}: {reason}.") from None
