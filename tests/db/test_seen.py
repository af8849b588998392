"""The ids by which an event is known to have been handled."""

from cornbot.db import inbox, rooms, seen_events
from cornbot.db.inbox import Delivery
from cornbot.db.migrations import known_migrations


async def test_an_event_is_admitted_once_and_repeated_state_only_as_history(db):
    message = Delivery("event", "!r", {"event_id": "$m"}, tracked=True)
    state = Delivery("state", "!r", {"event_id": "$s"}, tracked=True)
    found = await db.write(lambda tx: [inbox.admit(tx, each) for each in [message, state] * 2])
    assert [each and each.live for each in found] == [True, True, None, False]


async def test_pruning_leaves_each_room_a_boundary_above_what_it_forgets(db):
    rows = [(f"${n}", "!busy", 0, n) for n in range(150)] + [("$only", "!quiet", 0, 0)]

    def prune(tx):
        tx.many("INSERT INTO seen_events VALUES (?, ?, ?, ?)", rows)
        seen_events.prune(tx, 140)
        return seen_events.among(tx, [row[0] for row in rows])

    kept = {event: each.boundary for event, each in (await db.write(prune)).items()}
    assert kept == {"$only": True} | {f"${n}": n < 140 for n in range(40, 150)}


async def test_the_ids_in_an_older_database_are_taken_over(open_db):
    def fill(tx):
        sql = "INSERT INTO sessions (key, room_id, conversation_id, created_at, updated_at)"
        tx.execute(f"{sql} VALUES ('!r', '!r', 'c', 1, 1)")
        tx.execute("INSERT INTO answers VALUES ('$asked', 'reply', '!r', 'slot', 1, NULL)")
        tx.execute("INSERT INTO edits VALUES ('$edit', '$asked')")
        sql = "INSERT INTO messages (session_key, id, position, role, text, event_id, created_at)"
        rows = [(name, place, name) for place, name in enumerate(["$filled", "$asked", "$heard"])]
        tx.many(f"{sql} VALUES ('!r', ?, ?, 'user', '', ?, 1)", rows)
        sql = "INSERT INTO outbox (txn_id, slot, lane, room_id, type, event_id, created_at)"
        tx.execute(f"{sql} VALUES ('txn', 'slot', '!r', '!r', 'm.room.message', '$own', 1)")
        rooms.set_membership(tx, "!r", "join")
        sql = "INSERT INTO room_state VALUES ('!r', 'm.room.encryption', '', ?, '{}', NULL)"
        tx.execute(sql, "@kim:far")

    old = await open_db(known_migrations()[:6])
    await old.write(fill)
    await old.close()
    ids = ["$asked", "$heard", "$filled", "$edit", "$own"]
    db = await open_db()
    found = await db.read(lambda tx: seen_events.among(tx, ids))
    boundaries = {event: each.boundary for event, each in found.items()}
    assert boundaries == {"$asked": True, "$heard": True, "$edit": False, "$own": False}
    # No room key is shared by the old state until it has been checked.
    assert await db.read(lambda tx: inbox.holds_state_of(tx, "!r"))


async def test_the_servers_state_replaces_the_stored_state_of_those_types(db):
    def correct(tx):
        rooms.put_state(tx, "!r", "m.room.name", "", "@kim:far", {"name": "Kept"})
        for user in ("@kim:far", "@lost:far", "@banned:far"):
            rooms.put_state(tx, "!r", "m.room.member", user, user, {"membership": "join"})
        current = {
            ("m.room.member", user): (
                user,
                {"membership": membership, "displayname": "Rude"},
                f"${membership}",
            )
            for user, membership in {"@kim:far": "join", "@banned:far": "ban"}.items()
        }
        assert rooms.replace_state(tx, "!r", ["m.room.member"], current) == 3
        assert rooms.members(tx, "!r", ["join"], 9) == ["@kim:far"]
        assert rooms.state(tx, "!r", "m.room.name")
        assert rooms.replace_state(tx, "!r", ["m.room.member"], current) == 0
        rooms.redact_state(tx, "!r", "$ban")
        assert rooms.state(tx, "!r", "m.room.member", "@banned:far").content == {
            "membership": "ban"
        }

    await db.write(correct)
