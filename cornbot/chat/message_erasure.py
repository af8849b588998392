"""Erase messages from the transcripts and the features, with all that was derived from them."""

from cornbot.db import runs, sessions, transcript
from cornbot.db.interface import Tx
from cornbot.feature import EraseMessages, MessageRef
from cornbot.feature_set import FeatureSet


def erase_messages(tx: Tx, features: FeatureSet, what: EraseMessages) -> None:
    """Erase `what`, and then, recursively, the messages that the features derived from it."""
    for event in what.events:
        sessions.erase_system_prompt(tx, event)
    erased: set[MessageRef] = set()
    while what.events or what.messages:
        for key, message in what.messages:
            transcript.remove(tx, key, [message])
            runs.forget(tx, key, message)
        erased.update(what.messages)
        derived = set(features.erase(tx, what)) - erased
        what = EraseMessages(what.room_id, (), sorted(derived), what.expired)
