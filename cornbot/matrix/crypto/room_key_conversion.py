"""Convert Megolm room keys between to-device events, vodozemac sessions and stored rows."""

from vodozemac import ExportedSessionKey, InboundGroupSession, SessionKey

from cornbot.core.ids import Json
from cornbot.core.json_access import section, text_at
from cornbot.db.encryption.olm_sessions import Peer
from cornbot.db.encryption.room_keys import RoomKey
from cornbot.matrix.crypto.types import MEGOLM


def export_room_key(
    session: InboundGroupSession, room_id: str, owner: str, curve_key: str, signing_key: str
) -> RoomKey:
    """Return the row for a session, from its earliest known message index."""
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


def import_session(exported: str) -> InboundGroupSession:
    """Return the session for `RoomKey.exported`. Raises ValueError if that is invalid."""
    return InboundGroupSession.import_session(ExportedSessionKey(exported))


def parse_room_key(payload: Json, sender: Peer) -> RoomKey | None:
    """Return the key in a decrypted to-device event, if any. The sender becomes its owner."""
    kind, content = payload.get("type"), section(payload, "content")
    try:
        if kind == "m.room_key":
            session = InboundGroupSession(SessionKey(text_at(content, "session_key")))
        # A key forwarded by a third device is ignored, since nothing proves who made it.
        elif kind == "m.forwarded_room_key" and content.get("sender_key") == sender.curve_key:
            session = import_session(text_at(content, "session_key"))
        else:
            return None
    except ValueError:
        return None
    room_id = text_at(content, "room_id")
    if (content.get("algorithm"), content.get("session_id")) != (MEGOLM, session.session_id):
        return None
    return export_room_key(session, room_id, *sender, text_at(payload, "keys", "ed25519"))
