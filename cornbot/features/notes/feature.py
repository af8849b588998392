"""Add the facts that people asked the bot to remember to the prompt, and offer their commands."""

from collections.abc import Mapping, Sequence

from cornbot.app_context import AppContext
from cornbot.command_types import Command
from cornbot.core.executor_types import Tool
from cornbot.core.ids import Json, MessageId, RoomId, SessionKey, UserId
from cornbot.db.interface import Tx
from cornbot.feature import (
    EraseMessages,
    EraseRoom,
    EraseUser,
    Erasure,
    Feature,
    MessageRef,
    PromptPart,
    TurnContext,
)
from cornbot.features.memory.on_off_modes import Mode, session_mode
from cornbot.features.notes import queries
from cornbot.features.notes.commands import COMMANDS
from cornbot.features.notes.confirmation import on_answer
from cornbot.features.notes.queries import Note
from cornbot.features.notes.remember_tool import remember_tool
from cornbot.matrix.events import Redaction
from cornbot.matrix.inbox import IncomingEvent
from cornbot.matrix.room_state_view import Room
from cornbot.sessions import preferences


class Notes(Feature):
    """Personal notes and room notes: their commands, their tool, and their place in the prompt."""

    def __init__(self, app: AppContext) -> None:
        self._app = app

    def commands(self) -> Sequence[Command]:
        return COMMANDS

    async def prompt(self, turn: TurnContext) -> Sequence[PromptPart]:
        user, room, settings = turn.user, turn.session.room_id, self._app.settings.current
        if room is None:
            return ()

        def read(tx: Tx) -> Sequence[PromptPart]:
            parts = []
            if notes := queries.room_notes(tx, room):
                text = f"The people in this room have asked you to remember:\n{_bullets(notes)}"
                # The share is capped, so that long notes cannot crowd the question out of a small
                # model's context.
                parts.append(PromptPart(text, context_share=0.5))
            notes = queries.personal_notes(tx, user) if user else []
            if user and notes and Room(tx, room).holds_only(self._app.bot, user):
                text = f"The user has asked you to remember this about them:\n{_bullets(notes)}"
                parts.append(PromptPart(text))
            return () if parts and preferences.is_locked(tx, settings, room, user) else parts

        return await turn.db.read(read)

    async def tools(self, turn: TurnContext) -> Sequence[Tool]:
        user, session, live = turn.user, turn.session, self._app.settings

        def is_offered(tx: Tx) -> bool:
            is_on = session_mode(tx, live.current, session) is Mode.ON
            return is_on and not preferences.is_locked(tx, live.current, session.room_id, user)

        if user is None or not await turn.db.read(is_offered):
            return ()
        return [remember_tool(live, turn, user)]

    def on_answer_discarded(self, tx: Tx, answer: MessageId) -> None:
        queries.delete_saved_by(tx, answer)

    def on_event(self, tx: Tx, incoming: IncomingEvent) -> bool:
        if not incoming.live or incoming.event.sender == self._app.bot:
            return False
        # Delete the note now. `erase` runs only when the redaction's session is free, and until
        # then another session could use the note.
        if isinstance(incoming.event, Redaction):
            queries.delete_saved_by(tx, incoming.event.target)
        return on_answer(tx, self._app.settings.current, incoming)

    def on_session_cleared(self, tx: Tx, key: SessionKey) -> None:
        queries.delete_proposals_in(tx, key)

    def on_room_moved(self, tx: Tx, old: RoomId, new: RoomId) -> None:
        queries.move_room(tx, old, new)

    def erase(self, tx: Tx, what: Erasure) -> Sequence[MessageRef]:
        match what:
            case EraseMessages(expired=False):
                for origin in what.ids:
                    queries.delete_saved_by(tx, origin)
            case EraseUser():
                queries.delete_of_user(tx, what.user)
            case EraseRoom():
                queries.delete_of_room(tx, what.room_id)
        return ()

    async def export(self, user: UserId) -> Mapping[str, Sequence[Json]]:
        def read(tx: Tx) -> dict[str, list[Json]]:
            return {
                "notes": [{"text": note.text} for note in queries.personal_notes(tx, user)],
                "room_notes": [{"text": note.text} for note in queries.room_notes_by(tx, user)],
            }

        return await self._app.db.read(read)


def _bullets(notes: Sequence[Note]) -> str:
    return "\n".join(f"- {note.text}" for note in notes)
