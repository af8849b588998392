"""The values that the encryption code passes around."""

from dataclasses import dataclass

from cornbot.core.errors import CornbotError, MatrixError
from cornbot.core.ids import Json, UserId
from cornbot.store.olm_sessions import Peer

OLM = "m.olm.v1.curve25519-aes-sha2"
MEGOLM = "m.megolm.v1.aes-sha2"
ONE_TIME_KEY = "signed_curve25519"


@dataclass(frozen=True, slots=True)
class Audience:
    """Who may read what is sent now, and the content of the room's m.room.encryption."""

    users: frozenset[UserId]
    settings: Json
    history_visibility: object = None

    @property
    def shares_history(self) -> bool:
        """Whether members may pass the key on to people whom they invite later."""
        return self.history_visibility in ("shared", "world_readable")


class Undecryptable(CornbotError):
    """`reason` is written for the event's sender. No later key will help a `permanent` one.

    With an `outage`, the key may well exist: the homeserver could not be asked for it.
    """

    def __init__(
        self, reason: str, *, permanent: bool = False, outage: MatrixError | None = None
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.permanent = permanent
        self.outage = outage


@dataclass(frozen=True, slots=True)
class Device:
    user_id: str
    device_id: str
    curve_key: str
    signing_key: str
    cross_signed: bool

    @property
    def peer(self) -> Peer:
        return Peer(self.user_id, self.curve_key)
