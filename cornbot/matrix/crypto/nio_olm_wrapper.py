"""Olm operations, through matrix-nio and vodozemac, without any I/O.

nio normally saves each change as it makes it. This wrapper takes pickled sessions and returns their
new state instead, so that the caller can store it in a transaction of its own.

Importing nio takes about as long as the rest of the start, so `Account` loads this on demand.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import vodozemac
from nio.crypto import InboundSession, Olm, OlmAccount, OutboundSession, Session, SessionStore
from nio.exceptions import EncryptionError, VerificationError

from cornbot.core.ids import Json
from cornbot.db.encryption.olm_sessions import Peer
from cornbot.matrix.client import decode, encode
from cornbot.matrix.crypto.signing import canonical_json, from_base64, to_base64, with_signature
from cornbot.matrix.crypto.types import MEGOLM, OLM, ONE_TIME_KEY, Device

_UNDATED = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True, slots=True)
class SessionState:
    """An Olm session after a change. Store it before acting on the message that changed it."""

    session_id: str
    pickle: str


@dataclass(frozen=True, slots=True)
class DecryptedMessage:
    state: SessionState
    is_new: bool
    payload: Json | None
    """None if the message was not meant for this device, or not from its sender."""


class _NioStore:
    """A stand-in for nio's store, which would load every session at the start."""

    def __init__(self, account: OlmAccount) -> None:
        self._account = account
        self.saved: Session | None = None

    def load_account(self) -> OlmAccount:
        return self._account

    def save_session(self, curve_key: str, session: Session) -> None:
        self.saved = session

    def load_sessions(self) -> SessionStore:
        return SessionStore()

    def load_inbound_group_sessions(self) -> None: ...

    def load_device_keys(self) -> None: ...

    def load_outgoing_key_requests(self) -> None: ...


class OlmMachine:
    """The device's Olm account. Without a `pickle`, it has new keys."""

    def __init__(self, user_id: str, device_id: str, pickle: str | None) -> None:
        account = OlmAccount.from_pickle(pickle.encode()) if pickle else OlmAccount()
        self._store = _NioStore(account)
        self._olm: Any = Olm(user_id, device_id, self._store)  # type: ignore[arg-type, unused-ignore]
        self.curve_key: str = account.identity_keys["curve25519"]
        self.signing_key: str = account.identity_keys["ed25519"]

    def pickle(self) -> str:
        return str(self._olm.account.pickle().decode())

    def sign(self, value: Json) -> Json:
        signature = self._olm.account.sign(canonical_json(value).decode())
        return with_signature(value, self._olm.user_id, self._olm.device_id, signature)

    def device_keys(self) -> Json:
        device_id = self._olm.device_id
        keys = {f"curve25519:{device_id}": self.curve_key, f"ed25519:{device_id}": self.signing_key}
        owner = {"user_id": self._olm.user_id, "device_id": device_id}
        return self.sign({**owner, "algorithms": [OLM, MEGOLM], "keys": keys})

    def new_one_time_keys(self, count: int) -> Json:
        """Make signed keys for /keys/upload.

        They are marked as published at once. A key that was uploaded again after a crash could be
        claimed by two devices.
        """
        account = self._olm.account
        account.generate_one_time_keys(count)
        keys = account.one_time_keys["curve25519"]
        account.mark_keys_as_published()
        return {f"{ONE_TIME_KEY}:{name}": self.sign({"key": key}) for name, key in keys.items()}

    def new_fallback_key(self) -> Json:
        account = self._olm.account._account  # nio's wrapper has no fallback keys.
        account.generate_fallback_key()
        ((name, key),) = account.fallback_key.items()
        account.mark_keys_as_published()
        return {f"{ONE_TIME_KEY}:{name}": self.sign({"key": key.to_base64(), "fallback": True})}

    def start_session(self, device: Device, one_time_key: str) -> SessionState | None:
        """Start an outbound session with the device. Return None if its keys are invalid."""
        try:
            return _state_of(OutboundSession(self._olm.account, device.curve_key, one_time_key))
        except ValueError:
            return None

    def encrypt(
        self, pickle: str, device: Device, kind: str, content: Json, own_keys: Json
    ) -> tuple[SessionState, Json]:
        """Return the session's new state, and the content of the m.room.encrypted event."""
        # The payload is built here because nio leaves out `sender_device_keys`. That field lets the
        # receiving client see at once that this device is cross-signed.
        payload = {
            "type": kind,
            "content": content,
            "sender": self._olm.user_id,
            "sender_device": self._olm.device_id,
            "sender_device_keys": own_keys,
            "keys": {"ed25519": self.signing_key},
            "recipient": device.user_id,
            "recipient_keys": {"ed25519": device.signing_key},
        }
        session = _unpickle(pickle)
        message_type, body = session.encrypt(encode(payload).decode()).to_parts()
        ciphertext = {device.curve_key: {"type": message_type, "body": to_base64(bytes(body))}}
        event = {"algorithm": OLM, "sender_key": self.curve_key, "ciphertext": ciphertext}
        return _state_of(session), event

    def decrypt(
        self, pickles: Sequence[str], peer: Peer, kind: int, body: str
    ) -> DecryptedMessage | None:
        """Return None if no session can decrypt the message, and it does not start a new one."""
        olm = self._olm
        olm.session_store = SessionStore()
        for pickle in pickles:
            olm.session_store.add(peer.curve_key, _unpickle(pickle))
        try:
            message: Any = (
                vodozemac.PreKeyMessage.from_base64(body)
                if kind == 0
                else vodozemac.AnyOlmMessage.normal(from_base64(body))
            )
            plaintext = olm._try_decrypt(peer.user_id, peer.curve_key, message)
            session, is_new = self._store.saved, plaintext is None
            if is_new and kind == 0:
                session = InboundSession(olm.account, message, peer.curve_key)
                plaintext = session.decrypt(message)
        except (ValueError, EncryptionError):
            return None
        if plaintext is None or session is None:
            return None
        payload = decode(plaintext.encode())
        try:
            olm._verify_olm_payload(peer.user_id, payload)
        except (VerificationError, KeyError, TypeError):
            payload = None
        return DecryptedMessage(_state_of(session), is_new, payload)


def _unpickle(pickle: str) -> Session:
    return Session.from_pickle(pickle.encode(), _UNDATED)


def _state_of(session: Session) -> SessionState:
    return SessionState(session.id, session.pickle().decode())
