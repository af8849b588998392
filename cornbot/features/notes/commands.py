"""The `!remember` and `!forget` commands."""

from cornbot.commands import Command, Invocation
from cornbot.db.database import Tx
from cornbot.features.notes import queries
from cornbot.matrix.render import escape_markdown
from cornbot.matrix.rooms import Room
from cornbot.sessions import preferences

_MAX_NOTES = 50
_MAX_NOTE_CHARS = 500


async def _remember(call: Invocation) -> None:
    note = " ".join(call.argument.split())

    def keep(tx: Tx) -> str:
        if preferences.is_locked(tx, call.settings, call.room_id, call.sender):
            return "This room is locked, so notes are off here."
        if not note:
            return _listing(tx, call)
        if len(note) > _MAX_NOTE_CHARS:
            return f"A note holds {_MAX_NOTE_CHARS} characters at most, and that has {len(note):,}."
        count = len(queries.personal_notes(tx, call.sender))
        if count >= _MAX_NOTES:
            return f"You have {_MAX_NOTES} notes, which is the limit. Drop one with `!forget N`."
        queries.add_personal(tx, call.sender, queries.Note(call.event_id, note))
        return f"Kept as note {count + 1}. I use your notes only where we are alone."

    await call.finish(keep)


async def _forget(call: Invocation) -> None:
    wanted = call.argument.lower().lstrip("#")

    def drop(tx: Tx) -> str:
        notes = queries.personal_notes(tx, call.sender)
        events = {str(number): note.id for number, note in enumerate(notes, 1)}
        if not events:
            return _listing(tx, call)
        if wanted == "all":
            for event in events.values():
                queries.delete(tx, event)
            return "All your notes are forgotten."
        number = wanted or str(len(events))
        if number not in events:
            return f"Give a note's number, from 1 to {len(events)}, or `all`. {_listing(tx, call)}"
        queries.delete(tx, events[number])
        return f"Note {number} is forgotten. {_listing(tx, call)}"

    await call.finish(drop)


def _listing(tx: Tx, call: Invocation) -> str:
    notes = [note.text for note in queries.personal_notes(tx, call.sender)]
    if not notes:
        return "You have no notes. `!remember TEXT` keeps one."
    if not Room(tx, call.room_id).holds_only(call.bot, call.sender):
        return "I show your notes only where we are alone."
    return "Your notes:\n\n" + "\n".join(
        f"{n}. {escape_markdown(note)}" for n, note in enumerate(notes, 1)
    )


COMMANDS = (
    Command(("remember",), "Keeps a personal note, or lists yours", _remember, usage="[TEXT]"),
    Command(("forget",), "Drops a note, by default the newest", _forget, usage="[N|all]"),
)
