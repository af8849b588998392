"""Tells sessions that their workspace has changed since they pinned it."""

from cornbot.core.clock import Clock
from cornbot.core.ids import new_id
from cornbot.db import sessions
from cornbot.db.database import Database, Tx
from cornbot.features.workspaces import binding_queries, binding_status
from cornbot.features.workspaces.binding_status import BindingStatus
from cornbot.features.workspaces.snapshot import changes
from cornbot.matrix import posting
from cornbot.matrix.render import escape_markdown

_POLL_S = 30
_MOST_LISTED = 12


async def announce_changes(db: Database, clock: Clock) -> None:
    with db.signals.listen(binding_queries.DRIFT_TOPIC) as news:
        while True:
            news.clear()
            if await db.read(binding_queries.owed):
                await db.write(_tell)
            await clock.wait(news, _POLL_S)


def what_changed(tx: Tx, found: BindingStatus) -> str:
    """A Markdown list, for a session that is dirty."""
    assert found.pinned and found.status.snapshot
    phrases = changes(
        binding_status.load(tx, found.pinned), binding_status.load(tx, found.status.snapshot)
    )
    if len(phrases) > _MOST_LISTED:
        phrases[_MOST_LISTED:] = [f"and {len(phrases) - _MOST_LISTED} more"]
    return "\n".join(f"- {escape_markdown(' '.join(phrase.split()))}" for phrase in phrases)


def _tell(tx: Tx) -> None:
    for key in binding_queries.owed(tx):
        binding, session = binding_queries.get(tx, key), sessions.find(tx, key)
        assert binding
        found = binding_status.binding_status(tx, key, binding.workspace)
        if session and found.dirty and binding.told != found.status.snapshot:
            text = (
                f"The workspace {escape_markdown(found.name)} has changed:\n\n"
                f"{what_changed(tx, found)}\n\n"
                "This conversation keeps the context that it has. /context refresh takes the new."
            )
            # The notice commits with `told`, so its id need not be repeatable.
            posting.notify(tx, session, new_id("drift"), text)
        binding_queries.mark_told(tx, key, found.status.snapshot if found.dirty else None)
