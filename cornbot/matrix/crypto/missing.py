"""Room keys that did not come: why not, and asking their senders for them."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass

from cornbot.core.errors import MatrixError
from cornbot.core.ids import Json, new_id
from cornbot.matrix.crypto.account import Account
from cornbot.matrix.crypto.channels import Channels
from cornbot.matrix.crypto.tables import Recent
from cornbot.matrix.crypto.values import MEGOLM
from cornbot.matrix.shapes import section, text_at

log = logging.getLogger(__name__)

_KEPT = 500
# Older messages are history. Their senders' clients no longer know whom they shared with.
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
class _Wanted:
    room_id: str
    device_id: str
    curve_key: str
    asked: bool = False


class Missing:
    def __init__(
        self,
        account: Account,
        channels: Channels,
        bridges: Callable[[], Collection[str]],
        wake: Callable[[], None],
    ) -> None:
        self._account = account
        self._channels = channels
        self._bridges = bridges
        self._wake = wake
        self._wanted: Recent[tuple[str, str], _Wanted] = Recent(_KEPT)
        self._withheld: Recent[tuple[str, str], str] = Recent(_KEPT)

    def withheld(self, sender: str, content: Json) -> None:
        if reason := _WITHHELD.get(text_at(content, "code")):
            self._withheld.put((sender, text_at(content, "session_id")), reason)

    def want(self, room_id: str, event: Json) -> str:
        """Have the event's key asked for, and say what its sender can do."""
        content = section(event, "content")
        name = text_at(event, "sender"), text_at(content, "session_id")
        age = section(event, "unsigned").get("age")
        is_old = isinstance(age, int) and age > _WORTH_ASKING_MS
        if not is_old and name[0] != self._account.user_id and not self._wanted.get(name):
            device_id = text_at(content, "device_id") or "*"
            self._wanted.put(name, _Wanted(room_id, device_id, text_at(content, "sender_key")))
            self._wake()
        return self._withheld.get(name) or _NEVER_CAME

    def found(self, sender: str, session_id: str) -> None:
        self._wanted.drop((sender, session_id))

    def ask_again(self, users: Collection[str]) -> None:
        """An earlier answer may have come over a session that was broken."""
        for (sender, _), wanted in self._wanted.items():
            wanted.asked &= sender not in users

    async def ask(self) -> None:
        for (sender, session_id), wanted in self._wanted.items():
            if wanted.asked:
                continue
            request = {
                "action": "request",
                "request_id": new_id("key"),
                "requesting_device_id": self._account.device_id,
                "body": {
                    "algorithm": MEGOLM,
                    "room_id": wanted.room_id,
                    "session_id": session_id,
                    "sender_key": wanted.curve_key,
                },
            }
            # A bridged message names the bridge bot's device, under another user's name.
            holders = (sender, *self._bridges())
            try:
                await self._channels.send_clear(
                    "m.room_key_request", {(user, wanted.device_id): request for user in holders}
                )
            except MatrixError as error:
                if error.passing:
                    raise
                log.warning("Could not ask %r for a room key: %s", sender, error)
            wanted.asked = True
