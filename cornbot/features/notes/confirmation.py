"""Save or drop a proposed note when the asker answers, in words or with a reaction."""

from cornbot.config.access import may_chat
from cornbot.config.settings import Settings
from cornbot.core.errors import Refused
from cornbot.core.ids import UserId, derived_id
from cornbot.core.session_types import session_key
from cornbot.db import outbox, sessions
from cornbot.db.interface import Tx
from cornbot.features.approvals.decisions import decision_in, written_decision
from cornbot.features.notes import queries
from cornbot.features.notes.queries import Note, Proposal
from cornbot.features.notes.saving_rules import Notebook, describe_kind
from cornbot.matrix import posting
from cornbot.matrix.events import Reaction, RoomMessage
from cornbot.matrix.inbox import IncomingEvent
from cornbot.matrix.render import escape_markdown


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
    return f"Saved as a {describe_kind(notebook)}. `{notebook.drop_command} {number}` removes it."
