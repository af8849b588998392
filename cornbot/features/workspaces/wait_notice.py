"""The notice that tells a room that its turn is waiting for the workspace to start."""

from cornbot.core.ids import MessageId
from cornbot.core.run_types import Run
from cornbot.core.session_types import Session
from cornbot.db import outbox, replies, sessions
from cornbot.db.interface import Tx
from cornbot.feature import TurnContext
from cornbot.features.workspaces import snapshot_pin_queries
from cornbot.matrix import posting
from cornbot.matrix.event_metadata import EventMetadata
from cornbot.matrix.render import escape_markdown


def show(tx: Tx, turn: TurnContext, workspace: str) -> None:
    """Post the notice, unless the turn has no room or its run no longer holds the claim."""
    if turn.session.room_id and sessions.get(tx, turn.session.key).active_run == turn.run_id:
        name, slot = escape_markdown(workspace), _slot(turn.message_id)
        text = f"Waiting for the workspace {name} to start. I will answer then. `!stop` cancels."
        posting.post(tx, turn.session, slot, text, EventMetadata(), slot=slot)


def close(tx: Tx, session: Session, answer: MessageId) -> None:
    """Edit the notice, if there is one, so that it no longer promises an answer."""
    slot = _slot(answer)
    if outbox.count_events(tx, slot):
        text, binding = (
            "No longer waiting for the workspace.",
            snapshot_pin_queries.get(tx, session.key),
        )
        if binding and binding.snapshot:
            text = f"The workspace {escape_markdown(binding.workspace)} is ready."
        posting.post(tx, session, f"{slot}.over", text, EventMetadata(), slot=slot)


def close_after_run(tx: Tx, run: Run) -> None:
    """Close the notice, unless the answer is still pending and gets another run."""
    pending = replies.get_pending(tx, run.session)
    if pending is None or pending.id != run.message_id:
        close(tx, sessions.get(tx, run.session), run.message_id)


def _slot(answer: MessageId) -> str:
    return f"{answer}.waiting"
