"""The queries behind time zones, system prompts and usage, on both databases."""

from cornbot.core.session_types import Entry
from cornbot.db import outbox, replies, rooms, sessions, transcript, usage, user_preferences


def keeps_zones_and_prompts(tx):
    for zone in ("UTC", "Asia/Tokyo"):
        user_preferences.set_time_zone(tx, "@kim:x", zone)
    assert user_preferences.time_zone(tx, "@kim:x") == "Asia/Tokyo"
    sessions.ensure(tx, "!r", "!r")
    sessions.set_system_prompt_from_event(tx, "!r", "Old", "$old")
    sessions.set_system_prompt_from_event(tx, "!r", "New", "$new")
    sessions.erase_system_prompt(tx, "$old")
    assert sessions.get(tx, "!r").system_prompt == "New"
    sessions.erase_system_prompt(tx, "$new")
    assert sessions.get(tx, "!r").system_prompt is None


def follows_an_upgrade_and_a_correction(tx):
    for room in ("!old", "!new"):
        sessions.ensure(tx, room, room)
    sessions.set_system_prompt_from_event(tx, "!old", "Rhyme", "$rhyme")
    sessions.copy_prompt_source(tx, "!old", "!new")
    sessions.set_system_prompt(tx, "!new", "Rhyme")
    sessions.erase_system_prompt(tx, "$rhyme")
    assert [sessions.get(tx, key).system_prompt for key in ("!old", "!new")] == [None, None]


def ranks_usage(tx):
    for user, model, tokens in [("@a:x", "small", 1), ("@a:x", "large", 2), ("@b:x", "small", 5)]:
        usage.add(tx, user, "!r", model, {"prompt_tokens": tokens})
    assert list(usage.largest(tx, "model", 30)) == ["small", "large"]
    assert list(usage.largest(tx, "model", 30, "@a:x")) == ["large", "small"]


def finds_emptied_rooms(tx):
    for room, creator, kim in [
        ("!e", "@k", "leave"),
        ("!i", "@k", "invite"),
        ("!o", "@b", "leave"),
    ]:
        rooms.set_membership(tx, room, "join")
        rooms.put_state(tx, room, "m.room.create", "", creator, {})
        rooms.put_state(tx, room, "m.room.member", "@b", "@b", {"membership": "join"})
        rooms.put_state(tx, room, "m.room.member", "@k", "@k", {"membership": kim})
    assert rooms.find_emptied(tx, "@b") == ["!e"]


def finds_replies(tx):
    sessions.ensure(tx, "!chat")
    kept, undone = (replies.Reply(f"msg_{n}", "!chat", (f"${n}",), f"msg_{n}") for n in (1, 2))
    transcript.append(tx, "!chat", [Entry("$1", "user", "Hello")])
    replies.record(tx, kept, 1)
    replies.record(tx, undone, 2)
    assert replies.last_answer(tx, "!chat") == kept
    for slot in ("msg_1", "msg_1.from9", "msg_1.trail"):
        sent = outbox.Outgoing(slot, "!chat", {}, lane="!chat", slot=slot)
        outbox.mark_sent(tx, sent, f"${slot}", is_edit=False)
    assert set(replies.event_ids(tx, kept)) == {"$msg_1", "$msg_1.from9"}
    replies.add(tx, undone)
    assert not replies.accompanies(tx, undone, "msg_1")


async def test_both_databases_give_the_same_answers(db):
    for check in (keeps_zones_and_prompts, ranks_usage, finds_emptied_rooms):
        await db.write(check)
    await db.write(follows_an_upgrade_and_a_correction)
    await db.write(finds_replies)
