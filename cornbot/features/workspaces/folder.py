"""Access to files that cannot leave a workspace, by path or by link."""

import codecs
import errno
import os
import secrets
import stat
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from cornbot.features.workspaces.errors import WorkspaceError

_BULKY = frozenset({"node_modules", "__pycache__", "venv", "site-packages"})
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC


class Missing(WorkspaceError):
    pass


@dataclass(frozen=True, slots=True)
class Entry:
    path: str
    is_folder: bool
    is_link: bool

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


@dataclass(frozen=True, slots=True)
class Folder:
    """Every path here is absolute, with its links resolved. All methods block."""

    root: Path
    hidden: frozenset[Path] = frozenset()
    read_only: frozenset[Path] = frozenset()
    locked: str | None = None
    """Why no tool that writes may run for now."""

    def locate(self, path: str) -> Path:
        """Where a path leads, if that is somewhere a tool may read."""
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

    def read(self, path: str, limit: int) -> tuple[bytes, int]:
        """The first `limit` bytes, and the size of the whole."""
        real = self.locate(path)
        with _explained(path), self._opened(real.parent if real != self.root else real) as parent:
            # Without O_NONBLOCK, opening a named pipe would wait for ever.
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CLOEXEC
            descriptor = os.open(real.name if real != self.root else ".", flags, dir_fd=parent)
            try:
                found = os.fstat(descriptor)
                if not stat.S_ISREG(found.st_mode):
                    what = "a folder" if stat.S_ISDIR(found.st_mode) else "not a regular file"
                    raise WorkspaceError(f"{path} is {what}.")
                with os.fdopen(descriptor, "rb", closefd=False) as file:
                    return file.read(min(limit, found.st_size)), found.st_size
            finally:
                os.close(descriptor)

    def write(self, path: str, data: bytes) -> None:
        """Replace the file in one step, which also leaves any hard link's other name untouched."""
        real = self.locate_writable(path)
        with _explained(path), self._opened(real.parent, create=True) as parent:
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

    def entries(self, path: str, limit: int) -> list[Entry]:
        """At most `limit` of a folder's entries, by name."""
        real = self.locate(path)
        prefix = "" if real == self.root else f"{real.relative_to(self.root)}/"
        hidden = {secret.name for secret in self.hidden if secret.parent == real}
        found: list[Entry] = []
        with _explained(path), self._opened(real) as folder, os.scandir(folder) as listing:
            for item in listing:
                if len(found) == limit:
                    break
                if item.name not in hidden:
                    is_folder = item.is_dir(follow_symlinks=False)
                    found.append(Entry(prefix + item.name, is_folder, item.is_symlink()))
        return sorted(found, key=lambda entry: entry.path)

    def walk(self, path: str, limit: int) -> Iterator[Entry]:
        """At most `limit` entries, nearest first, entering no link, dot folder or dependency."""
        waiting = deque(self.entries(path, limit))
        limit -= len(waiting)
        while waiting:
            entry = waiting.popleft()
            yield entry
            if limit and worth_entering(entry):
                with suppress(WorkspaceError):
                    inside = self.entries(entry.path, limit)
                    waiting.extend(inside)
                    limit -= len(inside)

    @contextmanager
    def _opened(self, real: Path, *, create: bool = False) -> Iterator[int]:
        # Step by step and following nothing, in case a link was swapped in after `locate`.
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


def worth_entering(entry: Entry) -> bool:
    return entry.is_folder and not entry.name.startswith(".") and entry.name not in _BULKY


def encoding_of(data: bytes) -> str | None:
    """How an editor saved this text, or None if it is not text. The end may have been cut off."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in data:
        return None
    try:
        codecs.getincrementaldecoder("utf-8")().decode(data)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"


def decode(path: str, data: bytes) -> str:
    """The file's text, with its lines ending in a line feed."""
    encoding = encoding_of(data)
    if encoding is None:
        raise WorkspaceError(f"{path} is not a text file. If it should be, save it as UTF-8.")
    text = codecs.getincrementaldecoder(encoding)("replace").decode(data)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _under(path: Path, places: frozenset[Path]) -> bool:
    # Letter case is ignored because some file systems ignore it.
    folded = f"{path}/".casefold()
    return any(folded.startswith(f"{place}/".casefold()) for place in places)


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise Missing(f"{path} does not exist.") from None
    except OSError as error:
        reason = "its links go round in a circle" if error.errno == errno.ELOOP else error.strerror
        raise WorkspaceError(f"Cannot use {path}: {reason}.") from None
