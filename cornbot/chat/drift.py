"""Tells sessions that their workspace has changed since they pinned it."""

from cornbot.core.clock import Clock
from cornbot.core.ids import new_id
from cornbot.db import bindings, sessions
from cornbot.db.database import Database, Tx
from cornbot.matrix import posting
from cornbot.matrix.render import escape_markdown
from cornbot.workspace import standing
from cornbot.workspace.snapshot import changes
from cornbot.workspace.standing import BindingStatus

_POLL_S = 30
_MOST_LISTED = 12


async def announce_changes(db: Database, clock: Clock) -> None:
    with db.signals.listen(bindings.DRIFT_TOPIC) as news:
        while True:
            news.clear()
            if await db.read(bindings.owed):
                await db.write(_tell)
            await clock.wait(news, _POLL_S)


def what_changed(tx: Tx, found: BindingStatus) -> str:
    """A Markdown list, for a session that is dirty."""
    assert found.pinned and found.status.snapshot
    phrases = changes(standing.load(tx, found.pinned), standing.load(tx, found.status.snapshot))
    if len(phrases) > _MOST_LISTED:
        phrases[_MOST_LISTED:] = [f"and {len(phrases) - _MOST_LISTED} more"]
    return "\n".join(f"- {escape_markdown(' '.join(phrase.split()))}" for phrase in phrases)


def _tell(tx: Tx) -> None:
    for key in bindings.owed(tx):
        binding, session = bindings.get(tx, key), sessions.find(tx, key)
        assert binding
        found = standing.binding_status(tx, key, binding.workspace)
        if session and found.dirty and binding.told != found.status.snapshot:
            text = (
                f"The workspace {escape_markdown(found.name)} has changed:\n\n{what_changed(tx, found)}\n\n"
                "This conversation keeps the context that it has. /context refresh takes the new."
            )
            # The notice commits with `told`, so its id need not be repeatable.
            posting.notify(tx, session, new_id("drift"), text)
        bindings.mark_told(tx, key, found.status.snapshot if found.dirty else None)
