"""Request missing room keys from their senders, and say why a key did not arrive.

Nothing here is stored. After a restart, the inbox tries its waiting events again, which notes their
keys as missing again.
"""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass

from cornbot.core.errors import MatrixError
from cornbot.core.ids import Json, new_id
from cornbot.core.json_access import section, text_at
from cornbot.core.lru_cache import LruCache
from cornbot.matrix.crypto.account import Account
from cornbot.matrix.crypto.olm_transport import OlmTransport
from cornbot.matrix.crypto.types import MEGOLM

log = logging.getLogger(__name__)

_KEPT = 500
# A client answers a request only while it remembers whom it gave the key to, so the keys of older
# events are not requested.
_WORTH_ASKING_MS = 7 * 24 * 3600 * 1000
_NEVER_CAME = (
    "Its key never reached me. Please send it again. If that fails too, type /discardsession "
    "in Element, or restart your client, and send it once more."
)
_UNVERIFIED = (
    'Your client did not give me its key. Turn off "Only send messages to verified users" in its '
    "settings, then send the message again."
)
_WITHHELD = {
    "m.unverified": _UNVERIFIED,
    "m.blacklisted": "Your client has blocked my device. Unblock it, then send the message again.",
}


@dataclass(slots=True)
class _MissingKey:
    room_id: str
    device_id: str
    curve_key: str
    requested: bool = False


class KeyRequests:
    """Tracks missing keys. `wake` is called when `send_pending` has something to send."""

    def __init__(
        self,
        account: Account,
        olm: OlmTransport,
        bridges: Callable[[], Collection[str]],
        wake: Callable[[], None],
    ) -> None:
        self._account = account
        self._olm = olm
        self._bridges = bridges
        self._wake = wake
        self._missing: LruCache[tuple[str, str], _MissingKey] = LruCache(_KEPT)
        self._withheld: LruCache[tuple[str, str], str] = LruCache(_KEPT)

    def note_withheld(self, sender: str, content: Json) -> None:
        """Remember the reason in an m.room_key.withheld event, if the sender can act on it."""
        if reason := _WITHHELD.get(text_at(content, "code")):
            self._withheld.put((sender, text_at(content, "session_id")), reason)

    def note_missing(self, room_id: str, event: Json) -> str:
        """Queue a request for the event's key. Return advice for the event's sender."""
        content = section(event, "content")
        name = text_at(event, "sender"), text_at(content, "session_id")
        age = section(event, "unsigned").get("age")
        is_old = isinstance(age, int) and age > _WORTH_ASKING_MS
        if not is_old and name[0] != self._account.user_id and not self._missing.get(name):
            device_id = text_at(content, "device_id") or "*"
            self._missing.put(name, _MissingKey(room_id, device_id, text_at(content, "sender_key")))
            self._wake()
        reasons = (self._withheld.get((holder, name[1])) for holder in self._holders(name[0]))
        return next(filter(None, reasons), _NEVER_CAME)

    def note_arrived(self, sender: str, session_id: str) -> None:
        self._missing.drop((sender, session_id))

    def request_again(self, users: Collection[str]) -> None:
        """Request keys from these users again, as a broken Olm session may have lost them."""
        for (sender, _), missing in self._missing.items():
            if any(holder in users for holder in self._holders(sender)):
                missing.requested = False

    async def send_pending(self) -> None:
        for (sender, session_id), missing in self._missing.items():
            if missing.requested:
                continue
            request = {
                "action": "request",
                "request_id": new_id("key"),
                "requesting_device_id": self._account.device_id,
                "body": {
                    "algorithm": MEGOLM,
                    "room_id": missing.room_id,
                    "session_id": session_id,
                    "sender_key": missing.curve_key,
                },
            }
            holders = self._holders(sender)
            try:
                await self._olm.send_clear(
                    "m.room_key_request", {(user, missing.device_id): request for user in holders}
                )
            except MatrixError as error:
                if error.is_retryable:
                    raise
                log.warning("Could not ask %r for a room key: %s", sender, error)
            missing.requested = True

    def _holders(self, sender: str) -> tuple[str, ...]:
        """Return the users who may hold the key of a message from `sender`.

        Bridges are included, because a bridge encrypts the messages of the users it represents.
        """
        return (sender, *self._bridges())
