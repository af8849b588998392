from types import SimpleNamespace

import pytest

from cornbot.config.settings import AccessSettings
from cornbot.features.archive.state_events import FOLD, HOME
from cornbot.features.archive.topic_rooms import SegmentOrigin, may_fold_into
from cornbot.matrix.room_state import RoomState, StateEntry

BOT, KIM, SAM, EVE = "@bot:x", "@kim:x", "@sam:x", "@eve:x"
SETTINGS = SimpleNamespace(
    matrix=SimpleNamespace(user_id=BOT), access=AccessSettings(operators=(KIM,), users=(SAM,))
)
HOMES = {"!from-home": "!home", "!from-elsewhere": "!elsewhere"}


def room(name, joined, invited=(), made_for="", holds=(), state=None):
    contents = {("m.room.member", user): {"membership": "join"} for user in (BOT, *joined)}
    contents |= {("m.room.member", user): {"membership": "invite"} for user in invited}
    contents |= {(FOLD, f"${segment}"): {"segment": segment} for segment in holds}
    contents |= {(kind, ""): content for kind, content in (state or {}).items()}
    contents["m.room.create", ""] = {HOME: made_for}
    return RoomState(name, {key: StateEntry(BOT, content) for key, content in contents.items()})


@pytest.mark.parametrize(
    ("topic", "expected"),
    [
        (room("the same people", [KIM], [SAM], "!elsewhere", ["!from-elsewhere"]), True),
        (room("one to invite", [KIM], [], "!home", ["!from-home"]), True),
        (room("another tool's, unused", []), True),
        (room("an outsider invited", [KIM, SAM], [EVE], "!home"), False),
        (room("holds what Sam may not read", [KIM], [], "!home", ["!from-elsewhere"]), False),
        (room("holds something unknown", [KIM], [], "!home", ["!unknown"]), False),
        (room("someone else's, deserted", [], [], "!elsewhere"), False),
        (room("public", [KIM, SAM], state={"m.room.join_rules": {"join_rule": "public"}}), False),
        (
            room("upgraded", [KIM, SAM], state={"m.room.tombstone": {"replacement_room": "!n"}}),
            False,
        ),
    ],
    ids=lambda value: getattr(value, "id", value),
)
def test_a_fold_shows_nobody_what_they_could_not_read(topic, expected):
    home, versions = room("!home", [KIM, SAM]), frozenset({"!home"})
    assert (
        may_fold_into(SETTINGS, topic, SegmentOrigin(home, versions, encrypted=False), HOMES)
        == expected
    )
    assert not may_fold_into(SETTINGS, topic, SegmentOrigin(home, versions, encrypted=True), HOMES)
