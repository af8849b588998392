"""The room state that records segments and folds, in the format shared with other tools."""

from urllib.parse import quote

from cornbot.config.access import is_operator, listed, may_chat
from cornbot.config.settings import Settings
from cornbot.core.ids import RoomId, UserId
from cornbot.core.iso_times import DAY
from cornbot.matrix.room_state import RoomState

LIFECYCLE = "ai.cornball.lifecycle"
FOLD = "ai.cornball.fold"
HOME = "ai.cornball.home"
"""In a topic room's creation content: the home room that it was made for."""
INVITE_RETRY_S = 3 * DAY
"""How long an invitee's server may be down before a segment or a fold goes on without them."""


def is_trusted_writer(settings: Settings, writer: UserId) -> bool:
    """Whether lifecycle and fold state from this sender is honoured."""
    return (
        writer == settings.matrix.user_id
        or is_operator(settings.access, writer)
        or listed(writer, settings.fold.trusted_writers)
    )


def invitees(settings: Settings, home: RoomState) -> dict[UserId, int]:
    """Return the users to invite to a home room's segments and topics, with their power levels."""
    joined = home.members("join") - {settings.matrix.user_id}
    allowed = [user for user in joined if may_chat(settings.access, user, home.id)]
    return {user: 100 if len(allowed) == 1 else max(home.power(user), 0) for user in allowed}


def link(room: RoomId, via: str, event: str | None = None) -> str:
    """Return a matrix.to link to a room, or to an event in it."""
    target = "/".join(quote(part, safe="!$:") for part in (room, event) if part)
    return f"https://matrix.to/#/{target}?via={quote(via, safe=':')}"
