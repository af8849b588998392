import pytest

from cornbot.matrix.room_state import RoomState, StateEntry

KIM, SAM = "@kim:x", "@sam:x"


def made_by_kim(version="11", **contents):
    contents["create"] = {"room_version": version}
    state = {(f"m.room.{kind}", ""): StateEntry(KIM, content) for kind, content in contents.items()}
    for user, membership in ((KIM, "join"), (SAM, "invite")):
        state["m.room.member", user] = StateEntry(KIM, {"membership": membership})
    return RoomState("!room", state)


def test_a_creator_has_power_until_the_levels_say_otherwise():
    assert (made_by_kim().power(KIM), made_by_kim().power(SAM)) == (100, 0)
    levels = {"users": {SAM: "50"}}
    assert [made_by_kim(power_levels=levels).power(user) for user in (KIM, SAM)] == [0, 50]
    assert made_by_kim("12", power_levels=levels).power(KIM) > 100


@pytest.mark.parametrize(("visibility", "users"), [("joined", {KIM}), ("invited", {KIM, SAM})])
def test_keys_go_to_those_who_may_see_the_history(visibility, users):
    room = made_by_kim(encryption={}, history_visibility={"history_visibility": visibility})
    assert room.key_recipients().users == users
    assert made_by_kim().key_recipients() is None
