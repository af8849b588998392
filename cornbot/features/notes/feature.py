"""Connect personal notes to the core."""

from collections.abc import Mapping, Sequence

from cornbot.commands import Command
from cornbot.context import AppContext
from cornbot.core.ids import Json, UserId
from cornbot.db.database import Tx
from cornbot.feature import (
    EraseMessages,
    EraseUser,
    Erasure,
    Feature,
    MessageRef,
    PromptPart,
    TurnContext,
)
from cornbot.features.notes import queries
from cornbot.features.notes.commands import COMMANDS
from cornbot.matrix.events import Redaction
from cornbot.matrix.inbox import IncomingEvent
from cornbot.matrix.rooms import Room
from cornbot.sessions import preferences


class Notes(Feature):
    """`!remember` and `!forget`, and the notes in the prompt."""

    def __init__(self, app: AppContext) -> None:
        self._app = app

    def commands(self) -> Sequence[Command]:
        return COMMANDS

    async def prompt(self, turn: TurnContext) -> Sequence[PromptPart]:
        user, room = turn.user, turn.session.room_id
        if user is None or room is None:
            return ()

        def read(tx: Tx) -> Sequence[PromptPart]:
            notes = queries.personal_notes(tx, user)
            if not notes or not Room(tx, room).holds_only(self._app.bot, user):
                return ()
            if preferences.is_locked(tx, self._app.settings.current, room, user):
                return ()
            listed = "\n".join(f"- {note.text}" for note in notes)
            return [PromptPart(f"The user has asked you to remember this about them:\n{listed}")]

        return await self._app.db.read(read)

    def on_event(self, tx: Tx, incoming: IncomingEvent) -> bool:
        # `erase` waits for the redaction's session, and meanwhile another could use the note.
        if incoming.live and isinstance(incoming.event, Redaction):
            queries.delete(tx, incoming.event.target)
        return False

    async def export(self, user: UserId) -> Mapping[str, Sequence[Json]]:
        notes = await self._app.db.read(lambda tx: queries.personal_notes(tx, user))
        return {"notes": [{"text": note.text} for note in notes]}

    def erase(self, tx: Tx, what: Erasure) -> Sequence[MessageRef]:
        if isinstance(what, EraseMessages):
            for event in what.events:
                queries.delete(tx, event)
        elif isinstance(what, EraseUser):
            queries.delete_of_user(tx, what.user)
        return ()
