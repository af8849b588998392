"""Putting what an attachment holds into a message that is already stored."""

from cornbot.core.ids import SessionKey
from cornbot.core.session import Entry
from cornbot.store import sessions, transcript
from cornbot.store.database import Tx


def fill(tx: Tx, key: SessionKey, entry: Entry) -> None:
    """Does nothing if the message has been removed meanwhile."""
    if transcript.set_text(tx, key, entry.id, entry.text):
        transcript.add_images(tx, key, entry)
        sessions.touch(tx, key)
