"""The `remember` tool, with which the model saves a note.

The tool saves a personal note where the asker is alone with the bot, and a room note elsewhere. If
the turn has read text from outside the conversation, such as a web page, the tool only stores a
proposal and asks the user to confirm it. The turn does not wait for the reply: `confirmation.py`
saves the note when the asker confirms, even after a restart.
"""

from collections.abc import Sequence
from functools import partial

from cornbot.config.live_settings import LiveSettings
from cornbot.config.settings import Settings
from cornbot.core.errors import Refused
from cornbot.core.executor_types import Tool, ToolCall, ToolResult
from cornbot.core.ids import UserId, derived_id, is_matrix_event
from cornbot.core.model_output_envelope import Record
from cornbot.core.session_types import Entry
from cornbot.db import replies, run_log, sessions
from cornbot.db.interface import Tx
from cornbot.feature import TurnContext
from cornbot.features.notes import queries
from cornbot.features.notes.prompt_injection_check import has_outside_text, recalled_outside_text
from cornbot.features.notes.queries import Note, Proposal
from cornbot.features.notes.saving_rules import Notebook, describe_kind
from cornbot.matrix import posting
from cornbot.matrix.render import escape_markdown
from cornbot.matrix.room_state_view import Room

_DESCRIPTION = "Save a lasting fact or preference, only when the user asks you to remember it."
_PARAMETERS = {
    "type": "object",
    "properties": {"text": {"type": "string", "description": "One short sentence"}},
    "required": ["text"],
}
_JOINERS = "\u200c\u200d"  # invisible, but some scripts and emoji need them


def remember_tool(live: LiveSettings, turn: TurnContext, user: UserId) -> Tool:
    async def run(call: ToolCall) -> ToolResult:
        given = call.arguments.get("text")
        text = _visible_text(given) if isinstance(given, str) else ""
        if not text:
            return ToolResult("`text` must hold the note.", is_error=True)
        entries = [*(await turn.resolved()).history, *turn.inputs]
        try:
            save = partial(_save_or_propose, live.current, turn, user, entries, text)
            return ToolResult(await turn.db.write(save))
        except Refused as error:
            return ToolResult(f"Not saved. {error}", is_error=True)

    return Tool("remember", _DESCRIPTION, _PARAMETERS, run, essential=False, priority=10)


def _visible_text(text: str) -> str:
    """Remove what the room would not see, so that a note holds only what was shown."""
    return "".join(c for c in " ".join(text.split()) if c.isprintable() or c in _JOINERS).strip()


def _save_or_propose(
    settings: Settings, turn: TurnContext, user: UserId, entries: Sequence[Entry], text: str, tx: Tx
) -> str:
    session = sessions.get(tx, turn.session.key)
    assert session.room_id
    room = Room(tx, session.room_id)
    is_personal = room.holds_only(settings.matrix.user_id, user)
    notebook = Notebook(tx, settings, room.id, user, is_personal)
    if any(note.text == text for note in notebook.notes()):
        return "That is saved."
    notebook.require_may_add(text)

    reply = replies.get_pending(tx, session.key)
    questions = reply.inputs if reply else ()
    note = Note(derived_id("note", turn.message_id, text), text)
    queries.add_origins(tx, note.id, [turn.message_id, *questions])
    # Save without confirmation only if this user alone asked, in a real message. A turn that
    # answers several people runs as the last of them, and nobody watches a scheduled prompt.
    askers = {entry.sender for entry in entries if entry.event_id in questions}
    is_own_request = askers <= {user} and any(map(is_matrix_event, questions))
    chunks = run_log.after(tx, turn.run_id, -1)
    records = [Record(chunk.event_type, chunk.payload) for chunk in chunks if chunk.durable]
    if (
        is_own_request
        and not has_outside_text(session, entries, records)
        and not recalled_outside_text(tx, session.key, turn.message_id)
    ):
        posting.notify(tx, session, f"{note.id}.saved", _save(notebook, note))
        return "Saved. The user has been shown the note."

    queries.add_proposal(tx, Proposal(note.id, session.key, room.id, user, text, is_personal))
    name, kind = escape_markdown(room.display_name(user)), describe_kind(notebook)
    question = (
        f"{name}, shall I keep this as a {kind}?\n\n> {escape_markdown(text)}\n\n"
        "To confirm, react 👍 to this message or reply yes."
    )
    posting.notify(tx, session, note.id, question)
    return "Not saved yet. The user has been asked to confirm it, which needs no further call."


def _save(notebook: Notebook, note: Note) -> str:
    """Save a note, and return the message that shows it."""
    number = notebook.add(note)
    return (
        f"Saved as a {describe_kind(notebook)}:\n\n> {escape_markdown(note.text)}\n\n"
        f"`{notebook.drop_command} {number}` removes it."
    )
