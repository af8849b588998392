"""/remember and /forget."""

from cornbot.commands import Command, Invocation
from cornbot.db.database import Tx
from cornbot.features.notes import queries
from cornbot.matrix.render import escape_markdown
from cornbot.matrix.rooms import Room

_MOST_NOTES = 50
_LONGEST_NOTE = 500


async def _remember(call: Invocation) -> None:
    note = " ".join(call.argument.split())

    def keep(tx: Tx) -> str:
        if not note:
            return _listing(tx, call)
        if len(note) > _LONGEST_NOTE:
            return f"A note holds {_LONGEST_NOTE} characters at most, and that has {len(note):,}."
        count = len(queries.notes(tx, call.sender))
        if count >= _MOST_NOTES:
            return f"You have {_MOST_NOTES} notes, which is the limit. Drop one with `/forget N`."
        queries.add_note(tx, call.sender, call.event_id, note)
        return f"Kept as note {count + 1}. I use your notes only where we are alone."

    await call.finish(keep)


async def _forget(call: Invocation) -> None:
    wanted = call.argument.lower().lstrip("#")

    def drop(tx: Tx) -> str:
        events = {str(n): event for n, event in enumerate(queries.notes(tx, call.sender), 1)}
        if not events:
            return _listing(tx, call)
        if wanted == "all":
            for event in events.values():
                queries.remove_note(tx, event)
            return "All your notes are forgotten."
        number = wanted or str(len(events))
        if number not in events:
            return f"Give a note's number, from 1 to {len(events)}, or `all`. {_listing(tx, call)}"
        queries.remove_note(tx, events[number])
        return f"Note {number} is forgotten. {_listing(tx, call)}"

    await call.finish(drop)


def _listing(tx: Tx, call: Invocation) -> str:
    notes = queries.notes(tx, call.sender).values()
    if not notes:
        return "You have no notes. `/remember TEXT` keeps one."
    if not Room(tx, call.room_id).holds_only(call.bot, call.sender):
        return "I show your notes only where we are alone."
    return "Your notes:\n\n" + "\n".join(
        f"{n}. {escape_markdown(note)}" for n, note in enumerate(notes, 1)
    )


COMMANDS = (
    Command(("remember",), "Keeps a personal note, or lists yours", _remember, usage="[TEXT]"),
    Command(("forget",), "Drops a note, by default the newest", _forget, usage="[N|all]"),
)
