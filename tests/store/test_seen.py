"""The ids by which an event is known to have been handled."""

from cornbot.store import inbox, seen
from cornbot.store.inbox import Delivery
from cornbot.store.migrations import known_migrations


async def test_an_event_is_admitted_once_and_repeated_state_only_as_history(db):
    message = Delivery("event", "!r", {"event_id": "$m"}, tracked=True)
    state = Delivery("state", "!r", {"event_id": "$s"}, tracked=True)
    found = await db.write(lambda tx: [inbox.admit(tx, each) for each in [message, state] * 2])
    assert [each and each.live for each in found] == [True, True, None, False]


async def test_pruning_leaves_each_room_a_boundary_above_what_it_forgets(db):
    rows = [(f"${n}", "!busy", 0, n) for n in range(150)] + [("$only", "!quiet", 0, 0)]

    def prune(tx):
        tx.many("INSERT INTO seen_events VALUES (?, ?, ?, ?)", rows)
        seen.prune(tx, 140)
        return seen.among(tx, [row[0] for row in rows])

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

    old = await open_db(known_migrations()[:6])
    await old.write(fill)
    await old.close()
    ids = ["$asked", "$heard", "$filled", "$edit", "$own"]
    found = await (await open_db()).read(lambda tx: seen.among(tx, ids))
    boundaries = {event: each.boundary for event, each in found.items()}
    assert boundaries == {"$asked": True, "$heard": True, "$edit": False, "$own": False}
