"""The rules for saving a note, which the commands and the `remember` tool share."""

from dataclasses import dataclass

from cornbot.config.access import is_operator
from cornbot.config.settings import Settings
from cornbot.core.errors import Refused
from cornbot.core.ids import RoomId, UserId
from cornbot.db.interface import Tx
from cornbot.features.notes import queries
from cornbot.features.notes.queries import Note
from cornbot.matrix.room_state_view import Room
from cornbot.sessions import preferences

MAX_NOTES = 50
MAX_NOTE_CHARS = 500


@dataclass(frozen=True, slots=True)
class Notebook:
    """One user's access to their personal notes, or to their room's notes, in one transaction."""

    tx: Tx
    settings: Settings
    room: RoomId
    user: UserId
    is_personal: bool

    @property
    def drop_command(self) -> str:
        return "!forget" if self.is_personal else "!note drop"

    def notes(self) -> list[Note]:
        if self.is_personal:
            return queries.personal_notes(self.tx, self.user)
        return queries.room_notes(self.tx, self.room)

    def require_unlocked(self) -> None:
        if preferences.is_locked(self.tx, self.settings, self.room, self.user):
            raise Refused("This room is locked, so notes are off here.")

    def require_may_change(self) -> None:
        self.require_unlocked()
        room = Room(self.tx, self.room)
        if not (
            self.is_personal
            or room.is_private(self.settings.matrix.user_id)
            or room.is_moderator(self.user)
            or is_operator(self.settings.access, self.user)
        ):
            raise Refused("In a shared room, only an operator or a moderator may change its notes.")

    def require_may_add(self, text: str) -> None:
        self.require_may_change()
        if len(text) > MAX_NOTE_CHARS:
            raise Refused(
                f"A note holds {MAX_NOTE_CHARS} characters at most, and that has {len(text):,}."
            )
        if len(self.notes()) >= MAX_NOTES:
            raise Refused(
                f"There are {MAX_NOTES} notes, which is the limit. "
                f"Drop one with {self.drop_command} N."
            )

    def add(self, note: Note) -> int:
        """Save a note and return its number. If it raises Refused, nothing has been changed."""
        self.require_may_add(note.text)
        if self.is_personal:
            queries.add_personal(self.tx, self.user, note)
        else:
            queries.add_to_room(self.tx, self.room, self.user, note)
        return len(self.notes())


def describe_kind(notebook: Notebook) -> str:
    return "personal note" if notebook.is_personal else "note for this room"
