"""The `remember` tool, and the asker's confirmation of a note.

The tool saves a personal note where the asker is alone with the bot, and a room note elsewhere. If
the turn has read text from outside the conversation, such as a web page, the tool only stores a
proposal and asks the user to confirm it. The turn does not wait for the reply: `on_answer` saves
the note when the asker confirms, even after a restart.
"""

from collections.abc import Sequence
from functools import partial

from cornbot.config.access import may_chat
from cornbot.config.live_settings import LiveSettings
from cornbot.config.settings import Settings
from cornbot.core.errors import Refused
from cornbot.core.executor_types import Tool, ToolCall, ToolResult
from cornbot.core.ids import UserId, derived_id, is_matrix_event
from cornbot.core.model_output_envelope import Record
from cornbot.core.session_types import Entry, session_key
from cornbot.db import outbox, replies, run_log, sessions
from cornbot.db.interface import Tx
from cornbot.feature import TurnContext
from cornbot.features.approvals.decisions import decision_in, written_decision
from cornbot.features.notes import queries
from cornbot.features.notes.prompt_injection_check import has_outside_text, recalled_outside_text
from cornbot.features.notes.queries import Note, Proposal
from cornbot.features.notes.saving_rules import Notebook
from cornbot.matrix import posting
from cornbot.matrix.events import Reaction, RoomMessage
from cornbot.matrix.inbox import IncomingEvent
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
    name, kind = escape_markdown(room.display_name(user)), _kind(notebook)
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
        f"Saved as a {_kind(notebook)}:\n\n> {escape_markdown(note.text)}\n\n"
        f"`{notebook.drop_command} {number}` removes it."
    )


def _kind(notebook: Notebook) -> str:
    return "personal note" if notebook.is_personal else "note for this room"


def on_answer(tx: Tx, settings: Settings, incoming: IncomingEvent) -> bool:
    """If the event confirms or declines a proposed note, act on it and return True."""
    event = incoming.event
    if not isinstance(event, Reaction | RoomMessage):
        return False
    proposals = queries.open_proposals(tx, event.room, event.sender)
    if not proposals or not may_chat(settings.access, event.sender, event.room):
        return False
    if isinstance(event, Reaction):
        decision, target = decision_in(event.key), event.target
        answered = [each for each in proposals if outbox.event_of(tx, each.id) == target]
    else:
        decision = written_decision(tx, event, settings.matrix.user_id)
        answered = _answered_by(tx, event, proposals, settings.matrix.user_id, incoming.is_late)
    if decision is None or not answered:
        return False

    outcomes = []
    for proposal in answered:
        outcomes.append(_decide(tx, settings, proposal, confirmed=decision != "deny"))
    inputs = [event.id] if isinstance(event, RoomMessage) else []
    session = sessions.get(tx, answered[0].session_key)
    posting.notify(tx, session, derived_id("note", event.id), "\n\n".join(outcomes), inputs)
    return True


def _answered_by(
    tx: Tx, message: RoomMessage, proposals: list[Proposal], bot: UserId, delayed: bool
) -> list[Proposal]:
    """Return the proposals that a "yes" or "no" in this message would refer to.

    A reply refers to the proposal that it replies to. Any other message refers to the proposals
    that were shown in this session since the asker last wrote. Those are marked as passed over, so
    that a later "yes" does not confirm them.
    """
    key = session_key(message.room, message.thread)
    shown = {each: event for each in proposals if (event := outbox.event_of(tx, each.id))}
    latest = [each for each in shown if each.is_latest and each.session_key == key]
    for proposal in latest:
        queries.mark_passed_over(tx, proposal)
    if named := [each for each in shown if shown[each] == (message.reply_to or message.thread)]:
        return named
    # A delayed message may have been written before the proposal.
    is_for_others = message.reply_to or message.mentions - {bot, message.sender}
    return [] if delayed or is_for_others else latest


def _decide(tx: Tx, settings: Settings, proposal: Proposal, *, confirmed: bool) -> str:
    if not confirmed:
        queries.delete(tx, proposal.id)
        return "I did not save the note."
    notebook = Notebook(tx, settings, proposal.room_id, proposal.user_id, proposal.is_personal)
    try:
        number = notebook.add(Note(proposal.id, proposal.text))
    except Refused as error:
        return escape_markdown(f"I did not save the note. {error}")
    queries.close_proposal(tx, proposal)
    return f"Saved as a {_kind(notebook)}. `{notebook.drop_command} {number}` removes it."
