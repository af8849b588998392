"""The paths of archives in the vault, and the room that a path is filed under."""

import hashlib
import re
from collections.abc import Iterable
from urllib.parse import unquote

from cornbot.core.ids import RoomId
from cornbot.core.iso_times import iso

_ROOM_FOLDER = re.compile(r"room-([A-Za-z0-9_.=-]*)-[0-9a-f]{8}")
_UNSAFE = re.compile(rb"[^A-Za-z0-9_.-]")
_LONGEST_ID = 120


def room_folder(room: RoomId) -> str:
    """Return a folder name that is safe on any file system, and from which the id can be read."""
    # The digest distinguishes ids that differ only in case, or only in the part that is cut off.
    escaped = _UNSAFE.sub(lambda found: b"=%02X" % found[0][0], _bytes(room.removeprefix("!")))
    return f"room-{escaped.decode()[:_LONGEST_ID]}-{_digest(room)[:8]}"


def archive_path(room: RoomId, conversation_id: str, started: float) -> str:
    """Return the path for a conversation's archive.

    The name has no word of the conversation in it. Paths are published in room state, which is
    never encrypted and which no redaction reaches.
    """
    when = iso(started)[:16].replace("T", "-").replace(":", "")
    return f"{room_folder(room)}/{when}-{_digest(conversation_id)[:12]}.md"


def filed_under(path: str, claimed: str | None) -> RoomId | None:
    """Return the room that the archive's folder names, or else the one its front matter claims.

    The folder comes first, so that editing the front matter never widens who may read.
    """
    for folder in reversed(path.split("/")[:-1]):
        if found := _ROOM_FOLDER.fullmatch(folder):
            decoded = RoomId("!" + unquote(found[1].replace("=", "%")))
            for room in (decoded, RoomId(claimed or "")):
                if room_folder(room) == folder:
                    return room
            # The folder matches no known room. Return an id that no room has, so nobody can read
            # it.
            return RoomId(folder)
    return RoomId(claimed) if claimed and claimed.startswith("!") else None


def may_be_filed_under(paths: Iterable[str], rooms: Iterable[RoomId]) -> list[str]:
    """Return the paths that may belong to one of `rooms`, without opening any file.

    That is every path except those in another room's folder.
    """
    folders = set(map(room_folder, rooms))
    return [p for p in paths if not p.startswith("room-") or p.partition("/")[0] in folders]


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _digest(text: str) -> str:
    return hashlib.sha256(_bytes(text)).hexdigest()
