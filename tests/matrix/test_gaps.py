"""Where a gap ends, how old an event is, and which state is stored."""

from hypothesis import given
from hypothesis import strategies as st

from cornbot.db.seen_events import Seen
from cornbot.matrix.gap_reader import Gap, GapScanner
from cornbot.matrix.sync_room_updates import RoomUpdate, Timing, deliveries_of

BOT, NOW, DAY = "@bot:home", 1_000_000_000, 86400
TIMING = Timing(BOT, NOW, DAY)


def event(name, server="home", ago=0, **fields):
    stamp = (NOW - ago) * 1000
    return {"event_id": name, "sender": f"@kim:{server}", "origin_server_ts": stamp, **fields}


def member(name, user, membership):
    content = {"membership": membership}
    return event(name, type="m.room.member", state_key=user, content=content)


def walked(walk, newest_first, stored, page=3):
    for start in range(0, len(newest_first), page):
        if walk.read(newest_first[start : start + page], stored):
            break
    return [raw["event_id"] for raw in walk.found]


@given(st.data(), st.integers(0, 20), st.integers(0, 20), st.integers(1, 8))
def test_a_fork_yields_every_missed_event_and_no_history(data, local, missed, page):
    servers = data.draw(st.permutations(["home"] * local + ["far"] * missed))
    fork = [event(f"$fork{n}", server) for n, server in enumerate(servers)]
    before = [event("$last", "far"), event("$boundary"), event("$history")]
    stored = {raw["event_id"]: Seen(1, False) for raw in fork if raw["sender"].endswith("home")}
    stored |= {"$last": Seen(1, False), "$boundary": Seen(0, True)}
    found = walked(GapScanner(Gap("t", 2, ["far"]), TIMING), fork + before, stored, page)
    assert found == [raw["event_id"] for raw in fork if raw["sender"].endswith("far")]


def test_a_second_reading_goes_past_what_the_first_one_found():
    events = [event(f"${n}", "far") for n in range(9)]
    stored = {f"${n}": Seen(3, False) for n in range(6)} | {"$8": Seen(1, False)}
    assert walked(GapScanner(Gap("t", 2), TIMING), events, stored) == ["$6", "$7"]


def test_an_event_that_a_known_or_queued_reply_names_ends_the_gap():
    content = {"ai.cornball.reply": {"inputs": ["$clear"]}}
    reply = {**event("$reply"), "sender": BOT, "content": content}
    events = [reply, event("$new"), event("$clear"), event("$old")]
    assert walked(GapScanner(Gap("t", 2), TIMING), events, {"$reply": Seen(1, False)}) == ["$new"]
    assert walked(GapScanner(Gap("t", 2), TIMING, ["$clear"]), events[1:], {}) == ["$new"]


def test_another_servers_clock_dates_an_event_but_does_not_make_it_late():
    assert TIMING.age_s(event("$a", ago=60)) == 60
    assert TIMING.is_late(event("$a", ago=60))
    assert TIMING.age_s(event("$a", "far", ago=7 * DAY)) == 6.9 * DAY
    assert TIMING.age_s(event("$a", "far", ago=-DAY)) == 0
    # Some servers work the age out from the sender's timestamp.
    slow = event("$a", "far", ago=DAY // 2, unsigned={"age": DAY * 500})
    assert not TIMING.is_late(slow)
    assert Timing(BOT, NOW, DAY, [(NOW - DAY, NOW)]).is_late(slow)


def test_state_after_overrules_the_timeline_and_keeps_its_order():
    lost, joins = member("$lost", "@eve:far", "join"), member("$joins", "@bob:far", "join")
    beaten, ban = member("$beaten", "@dan:far", "join"), member("$ban", "@dan:far", "ban")
    timeline = {"events": [lost, event("$alone"), joins, beaten]}
    part = {"timeline": timeline, "state_after": {"events": [joins, ban]}}
    found = deliveries_of(RoomUpdate("!r", part), TIMING)
    assert [each.raw["event_id"] for each in found] == ["$alone", "$joins", "$beaten", "$ban"]


def test_state_that_the_timeline_does_not_explain_is_replaced_by_the_current_state():
    old, now = member("$old", "@dan:home", "join"), member("$now", "@dan:home", "leave")
    invite, joins = member("$invite", "@bob:home", "invite"), member("$joins", "@bob:home", "join")
    unknown = member("$unknown", "@eve:home", "join")
    part = {"state": {"events": [old, invite, unknown]}, "timeline": {"events": [joins]}}
    update = RoomUpdate("!r", part)
    assert update.doubtful_state == [old, unknown]
    assert not RoomUpdate("!r", part, first_sync=True).doubtful_state
    current = {(raw["type"], raw["state_key"]): raw for raw in (now, joins)}
    found = deliveries_of(update.with_current_state(current), TIMING)
    assert [each.raw["event_id"] for each in found] == ["$invite", "$now", "$joins"]
