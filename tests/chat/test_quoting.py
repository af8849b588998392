"""Who may have an earlier message quoted to the model."""

import pytest

from cornbot.chat.quoting import could_read
from cornbot.matrix.room_state import RoomState, StateEntry


@pytest.mark.parametrize(
    ("visibility", "encrypted", "readers"),
    [
        ("world_readable", False, {"join", "invite", "leave"}),
        ("shared", False, {"join", "invite", "leave"}),
        ("shared", True, {"join", "invite"}),
        ("invited", False, {"join", "invite"}),
        ("joined", False, {"join"}),
    ],
)
def test_it_depends_on_the_membership_when_the_message_was_sent(visibility, encrypted, readers):
    def state(membership):
        contents = {
            ("m.room.history_visibility", ""): {"history_visibility": visibility},
            ("m.room.member", "@kim:x"): {"membership": membership},
        }
        if encrypted:
            contents["m.room.encryption", ""] = {"algorithm": "m.megolm.v1.aes-sha2"}
        return RoomState("!r", {key: StateEntry("@a:x", each) for key, each in contents.items()})

    memberships = ("join", "invite", "leave")
    assert {each for each in memberships if could_read("@kim:x", state(each))} == readers
