"""Algorithm names, and the types that the encryption modules share."""

from dataclasses import dataclass

from cornbot.core.errors import CornbotError, MatrixError
from cornbot.core.ids import Json, UserId
from cornbot.db.encryption.olm_sessions import Peer

OLM = "m.olm.v1.curve25519-aes-sha2"
MEGOLM = "m.megolm.v1.aes-sha2"
ONE_TIME_KEY = "signed_curve25519"


@dataclass(frozen=True, slots=True)
class KeyRecipients:
    """The users who get a room's key, and the room state that governs that key."""

    users: frozenset[UserId]
    settings: Json
    """The content of m.room.encryption."""
    history_visibility: object = None

    @property
    def shares_history(self) -> bool:
        """Whether members may pass the key on to people whom they invite later."""
        return self.history_visibility in ("shared", "world_readable")


class Undecryptable(CornbotError):
    """An event could not be decrypted. `reason` is advice for its sender.

    `permanent` means that no key can help. `outage` is set if the homeserver could not be asked for
    the key, which may well exist.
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
    """Another device's public keys: `curve_key` for Olm, and `signing_key` for signatures."""

    user_id: str
    device_id: str
    curve_key: str
    signing_key: str
    cross_signed: bool

    @property
    def peer(self) -> Peer:
        return Peer(self.user_id, self.curve_key)
