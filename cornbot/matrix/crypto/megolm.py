"""Room keys in the forms that they arrive in."""

from vodozemac import ExportedSessionKey, InboundGroupSession, SessionKey

from cornbot.core.ids import Json
from cornbot.matrix.crypto.values import MEGOLM
from cornbot.matrix.shapes import section, text_at
from cornbot.store.olm_sessions import Peer
from cornbot.store.room_keys import RoomKey


def room_key(
    session: InboundGroupSession, room_id: str, owner: str, curve_key: str, signing_key: str
) -> RoomKey:
    first = session.first_known_index
    exported = session.export_at(first)
    assert exported
    return RoomKey(
        room_id,
        session.session_id,
        owner,
        exported.to_base64(),
        first,
        curve_key,
        signing_key,
        False,
    )


def imported(exported: str) -> InboundGroupSession:
    """Raises ValueError."""
    return InboundGroupSession.import_session(ExportedSessionKey(exported))


def key_in(payload: Json, sender: Peer) -> RoomKey | None:
    """The room key in a decrypted to-device event, which makes its sender the key's owner."""
    kind, content = payload.get("type"), section(payload, "content")
    try:
        if kind == "m.room_key":
            session = InboundGroupSession(SessionKey(text_at(content, "session_key")))
        # Only the device that made a key can vouch for who made it.
        elif kind == "m.forwarded_room_key" and content.get("sender_key") == sender.curve_key:
            session = imported(text_at(content, "session_key"))
        else:
            return None
    except ValueError:
        return None
    room_id = text_at(content, "room_id")
    if (content.get("algorithm"), content.get("session_id")) != (MEGOLM, session.session_id):
        return None
    return room_key(session, room_id, *sender, text_at(payload, "keys", "ed25519"))
