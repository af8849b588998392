"""Recognise erased events when they are read from the homeserver again, as in a backfill."""

from collections.abc import Callable

from cornbot.core.ids import UserId
from cornbot.db import erased_events, erasure_cutoffs
from cornbot.db.interface import Tx
from cornbot.matrix.events import Event


def forgotten_check(tx: Tx, bot: UserId) -> Callable[[Event], bool]:
    """Return a function that says whether an event read from the homeserver was erased here.

    The function returns True for events that `cornbot forget` or `storage.keep_days` erased. Use it
    only within this transaction.
    """
    cutoffs = erasure_cutoffs.load(tx)

    def is_forgotten(event: Event) -> bool:
        if not cutoffs:
            return False
        sent_at = event.timestamp / 1000
        if cutoffs.cover(event.room, event.sender, sent_at):
            return True
        if event.sender != bot:
            return False
        # A notice, such as a list of notes or of tool calls, does not record whose words it quotes.
        # So every notice from before the latest cutoff counts as erased.
        if event.content.get("msgtype") == "m.notice" and sent_at <= cutoffs.latest:
            return True
        answered = event.metadata.inputs if event.metadata else ()
        return bool(erased_events.filter_erased(tx, [event.id, *answered]))

    return is_forgotten
