"""`!remember` and `!forget` for personal notes, and `!note` for a room's notes."""

import re

from cornbot.command_types import Command, Invocation
from cornbot.db.interface import Tx
from cornbot.features.memory.commands import forget_conversation
from cornbot.features.notes import queries
from cornbot.features.notes.queries import Note
from cornbot.features.notes.saving_rules import Notebook
from cornbot.matrix.render import escape_markdown
from cornbot.matrix.room_state_view import Room

# Only "drop", "drop N" and "drop all" are commands. "!note drop the kids off" saves a note.
_DROP = re.compile(r"drop(?: #?(\d+|all))?", re.IGNORECASE)


async def _remember(call: Invocation) -> None:
    text = " ".join(call.argument.split())

    def save_or_list(tx: Tx) -> str:
        notebook = _notebook(tx, call, is_personal=True)
        notebook.require_unlocked()
        if not text:
            return _personal_listing(tx, call)
        number = notebook.add(Note(call.event_id, text))
        return f"Kept as note {number}. I use your notes only where we are alone."

    await call.finish(save_or_list)


async def _forget(call: Invocation) -> None:
    wanted = call.argument.lower().lstrip("#")
    if wanted.rstrip(".!") == "this":
        await forget_conversation(call)
        return

    def drop(tx: Tx) -> str:
        notes = queries.personal_notes(tx, call.sender)
        if not notes:
            return _personal_listing(tx, call)
        outcome = _drop(tx, notes, wanted or str(len(notes)))
        if wanted == "all":
            return "All your notes are forgotten."
        return f"{outcome} {_personal_listing(tx, call)}"

    await call.finish(drop)


async def _note(call: Invocation) -> None:
    text = " ".join(call.argument.split())

    def save_drop_or_list(tx: Tx) -> str:
        notebook = _notebook(tx, call, is_personal=False)
        notebook.require_unlocked()
        dropping = _DROP.fullmatch(text)
        if not text or (dropping and not notebook.notes()):
            return _room_listing(notebook)
        if dropping:
            notebook.require_may_change()
            outcome = _drop(tx, notebook.notes(), (dropping[1] or "").lower())
            return f"{outcome} {_room_listing(notebook)}"
        number = notebook.add(Note(call.event_id, text))
        return f"Kept as room note {number}. I use it in every conversation in this room."

    await call.finish(save_drop_or_list)


def _notebook(tx: Tx, call: Invocation, *, is_personal: bool) -> Notebook:
    return Notebook(tx, call.settings, call.room_id, call.sender, is_personal)


def _drop(tx: Tx, notes: list[Note], wanted: str) -> str:
    """Delete the note whose number is `wanted`, or every note for "all". Return the reply."""
    chosen = [note for number, note in enumerate(notes, 1) if wanted in ("all", str(number))]
    if not chosen:
        return f"Give a note's number, from 1 to {len(notes)}, or `all`."
    for note in chosen:
        queries.delete(tx, note.id)
    return "The notes are forgotten." if wanted == "all" else f"Note {wanted} is forgotten."


def _personal_listing(tx: Tx, call: Invocation) -> str:
    notes = queries.personal_notes(tx, call.sender)
    if not notes:
        return "You have no notes. `!remember TEXT` keeps one."
    if not Room(tx, call.room_id).holds_only(call.bot, call.sender):
        return "I show your notes only where we are alone."
    return f"Your notes:\n\n{_numbered(notes)}"


def _room_listing(notebook: Notebook) -> str:
    if notes := notebook.notes():
        return f"This room's notes:\n\n{_numbered(notes)}"
    return "This room has no notes. `!note TEXT` keeps one."


def _numbered(notes: list[Note]) -> str:
    return "\n".join(f"{n}. {escape_markdown(note.text)}" for n, note in enumerate(notes, 1))


COMMANDS = (
    Command(
        ("remember",),
        "Keeps a personal note, or lists yours",
        _remember,
        usage="[TEXT]",
        common=True,
        ability="keep notes",
    ),
    Command(
        ("forget",),
        "Drops a note, or takes this conversation out of my memory",
        _forget,
        usage="[N|all|this]",
    ),
    Command(
        ("note",),
        "Keeps a note for this whole room, or lists its notes",
        _note,
        usage="[TEXT|drop N]",
        help_text="For example `!note Bins go out on Tuesday`. `!note drop 1` removes the first.",
    ),
)
