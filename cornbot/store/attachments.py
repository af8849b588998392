"""Putting what an attachment holds into a message that is already stored."""

from cornbot.core.entry import Entry
from cornbot.core.ids import SessionKey
from cornbot.store import sessions, transcript
from cornbot.store.database import Tx


def fill(tx: Tx, key: SessionKey, entry: Entry) -> None:
    """Does nothing if the message has been removed meanwhile."""
    if transcript.set_text(tx, key, entry.id, entry.text):
        tx.many(
            "INSERT INTO images VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            [(key, entry.id, n, each.media_type, each.data) for n, each in enumerate(entry.images)],
        )
        sessions.touch(tx, key)
