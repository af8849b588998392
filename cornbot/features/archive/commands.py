"""The commands `!clear` and `!undo`."""

from cornbot.chat.backfill import Backfill
from cornbot.chat.events_to_transcript import UNDO
from cornbot.command_types import Command, Invocation
from cornbot.config.access import room_listed
from cornbot.config.settings import Settings
from cornbot.core.errors import Refused, StorageError
from cornbot.core.ids import EventId, MessageId, SessionKey, derived_id
from cornbot.core.session_types import Entry
from cornbot.db import replies, sessions, transcript
from cornbot.db.interface import Tx
from cornbot.feature_set import FeatureSet
from cornbot.features.archive import room_state_queries, segment_job_queries, undo_clear_queries
from cornbot.features.archive.archive_writer import (
    ArchivedConversation,
    ArchiveWriter,
    first_question,
)
from cornbot.features.archive.state_events import LIFECYCLE

_LOOK_BACK = 500


class ClearCommands:
    """`!clear` archives a conversation and starts a new one. `!undo` takes that back."""

    def __init__(self, writer: ArchiveWriter, backfill: Backfill, features: FeatureSet) -> None:
        self._features = features
        self._writer = writer
        self._backfill = backfill

    def commands(self) -> list[Command]:
        return [
            Command(
                ("clear", "new", "reset"),
                "Saves this conversation and starts a new one",
                self._clear,
                common=True,
            ),
            Command(
                ("undo",),
                "Takes back the last exchange, or else the last `!clear`",
                self._undo,
                common=True,
            ),
        ]

    async def _clear(self, call: Invocation) -> None:
        key = call.session.key
        await _require_right_to_clear(call, "clear the main timeline")
        await self._load_history(call)
        try:
            archived = await self._writer.archive(key)
        except StorageError as error:
            raise Refused(f"Nothing was cleared. {error}") from error

        def clear(tx: Tx) -> None:
            end_conversation(tx, call.settings, key, call.event_id, archived)
            self._features.on_session_cleared(tx, key)

        text = "Cleared. There was nothing to archive."
        if archived:
            text = "Cleared. `!undo` brings it back."
            if await call.db.read(lambda tx: needs_segment(tx, call.settings, archived)):
                text += " I will also invite you to a new room where it can carry on."
        await call.finish(text, clear, kind="clear")

    async def _undo(self, call: Invocation) -> None:
        key = call.session.key
        await self._load_history(call)
        exchange, clears = await call.db.read(
            lambda tx: (_last_exchange(tx, key), undo_clear_queries.clear_commands(tx, key))
        )
        if exchange:
            if any(entry.role == "user" and entry.sender != call.sender for entry in exchange):
                await call.require_moderator("take back someone else's message")
            events = [entry.event_id for entry in exchange if entry.event_id]
            await call.finish(
                "Took back the last exchange. You can still see it here, but I will ignore it.",
                lambda tx: transcript.remove(tx, key, [entry.id for entry in exchange]),
                content={UNDO: {"events": events}},
            )
        elif clears:
            await _require_right_to_clear(call, "take back a `!clear` of the main timeline")
            await call.finish(
                "The cleared conversation is back. We can carry on where we left off.",
                lambda tx: undo_clear_queries.restore(tx, key),
                content={UNDO: {"clear": clears[0], "events": clears[1:]}},
            )
        else:
            raise Refused("There is nothing here to take back.")

    async def _load_history(self, call: Invocation) -> None:
        await self._backfill.prepare(call.session)
        if not (await call.db.read(lambda tx: sessions.get(tx, call.session.key))).backfilled:
            raise Refused(
                "Nothing was changed, because I could not load this conversation's earlier "
                "messages. Try again in a moment."
            )


async def _require_right_to_clear(call: Invocation, action: str) -> None:
    if not call.session.thread_root:
        await call.require_moderator(action)


def _last_exchange(tx: Tx, key: SessionKey) -> list[Entry]:
    """Return the newest questions and their answer, without messages not addressed to the bot."""
    entries = transcript.last(tx, key, _LOOK_BACK)
    for index, entry in reversed(list(enumerate(entries))):
        answers = replies.answers_for(tx, EventId(entry.id))
        if entry.role == "user" and not answers:
            continue
        reply = entry.id if entry.role == "assistant" else answers[-1].id
        asked = {MessageId(event) for event in replies.inputs_of(tx, key, reply)}
        questions = [each for each in entries[:index] if each.id in asked]
        if not questions and entry.role == "assistant":
            questions = [each for each in entries[:index][-1:] if each.role == "user"]
        return [*questions, entry]
    return []


def end_conversation(
    tx: Tx,
    settings: Settings,
    key: SessionKey,
    command: EventId,
    archived: ArchivedConversation | None,
) -> None:
    """Reset the session, and ask for a segment room if one is due. Part of `!clear`."""
    if archived and needs_segment(tx, settings, archived) and archived.session.room_id:
        operation = derived_id("segment", command)
        first = first_question(archived.entries).event_id
        segment_job_queries.request_segment(
            tx, operation, archived.session.room_id, archived.path, first
        )
    undo_clear_queries.clear(tx, key, command)


def needs_segment(tx: Tx, settings: Settings, archived: ArchivedConversation) -> bool:
    """Whether `!clear` should create a segment room for this conversation.

    A conversation that was cleared before and restored with `!undo` may already have a segment
    room. That room is reused, unless it has been folded.
    """
    session = archived.session
    if session.thread_root or not room_listed(session.room_id, settings.fold.segment_rooms):
        return False
    earlier = segment_job_queries.segments_of(tx, archived.path)
    states = (room and room_state_queries.find(tx, room, LIFECYCLE) for room in earlier)
    return all(state and state.content.get("state") == "folded" for state in states)
