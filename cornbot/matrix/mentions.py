"""Whether an event needs its empty `m.mentions`.

That key only turns off the old push rules, which look for names in the body. Synapse checks it
against a schema, which delays each event by milliseconds.
"""

from cornbot.core.ids import Json, UserId, localpart_of
from cornbot.matrix.rooms import Room

KEY = "m.mentions"
_MOST_MEMBERS = 8


def is_needless(content: Json, room: Room, bot: UserId) -> bool:
    """True only where it is cheap to see that the body can ping nobody."""
    body = str(content.get("body", "")).casefold()
    if content.get(KEY) != {} or "@" in body:
        return False
    members = room.members(limit=_MOST_MEMBERS + 1)
    if len(members) > _MOST_MEMBERS:
        return False
    for user in (each for each in members if each != bot):
        shown = room.state("m.room.member", user).get("displayname")
        for name in filter(None, (localpart_of(user), shown)):
            # Servers match a name as a pattern.
            if not isinstance(name, str) or "*" in name or "?" in name or name.casefold() in body:
                return False
    return True
