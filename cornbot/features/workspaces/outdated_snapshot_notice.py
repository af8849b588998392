"""Post a notice in each session whose workspace has changed since it pinned its snapshot."""

from cornbot.core.clock import Clock
from cornbot.core.ids import new_id
from cornbot.db import sessions
from cornbot.db.interface import Database, Tx
from cornbot.features.workspaces import session_snapshot, snapshot_pin_queries
from cornbot.features.workspaces.session_snapshot import BindingStatus
from cornbot.features.workspaces.snapshots import changes
from cornbot.matrix import posting
from cornbot.matrix.render import escape_markdown

_POLL_S = 30
_MAX_LISTED = 12


async def announce_changes(db: Database, clock: Clock) -> None:
    """Post the notices that have been requested, until cancelled."""
    with db.signals.listen(snapshot_pin_queries.NOTICE_TOPIC) as wake:
        while True:
            wake.clear()
            if await db.read(snapshot_pin_queries.awaiting_notice):
                await db.write(_post_notices)
            await clock.wait(wake, _POLL_S)


def what_changed(tx: Tx, found: BindingStatus) -> str:
    """Return a Markdown list of what differs between the pinned snapshot and the newest."""
    assert found.pinned and found.status.snapshot
    phrases = changes(
        session_snapshot.load_snapshot(tx, found.pinned),
        session_snapshot.load_snapshot(tx, found.status.snapshot),
    )
    if len(phrases) > _MAX_LISTED:
        phrases[_MAX_LISTED:] = [f"and {len(phrases) - _MAX_LISTED} more"]
    return "\n".join(f"- {escape_markdown(' '.join(phrase.split()))}" for phrase in phrases)


def _post_notices(tx: Tx) -> None:
    for key in snapshot_pin_queries.awaiting_notice(tx):
        binding, session = snapshot_pin_queries.get(tx, key), sessions.find(tx, key)
        assert binding
        found = session_snapshot.binding_status(tx, key, binding.workspace)
        if session and found.dirty and binding.notified_of != found.status.snapshot:
            text = (
                f"The workspace {escape_markdown(found.name)} has changed:\n\n"
                f"{what_changed(tx, found)}\n\n"
                "This conversation still uses the old version. `!context refresh` updates it."
            )
            # One transaction posts it and marks it as posted, so a random id is safe.
            posting.notify(tx, session, new_id("drift"), text)
        snapshot_pin_queries.mark_notified(tx, key, found.status.snapshot if found.dirty else None)
