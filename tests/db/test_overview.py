"""The operator's view of the store is the same on both databases."""

from cornbot.core.run import RunRequest, RunStatus
from cornbot.core.session import Entry
from cornbot.db import overview, rooms, runs, sessions, transcript, usage
from cornbot.features.workspaces import binding_queries, queries


def fill(tx):
    rooms.set_membership(tx, "!room", "join")
    for user in ("@bot:x", "@kim:x"):
        rooms.put_state(tx, "!room", "m.room.member", user, user, {"membership": "join"})
    rooms.put_state(tx, "!room", "m.room.name", "", "@kim:x", {"name": ["not text"]})
    queries.request_start(tx, "notes")
    queries.advance(tx, "notes", 1, queries.WorkspaceState.STARTED, 1)
    queries.report(tx, "notes", 1, "new", 1, "[]")
    for key, pin in {"ready": "new", "dirty": "old", "waiting": None}.items():
        sessions.ensure(tx, key, "!room", f"${key}")
        transcript.append(tx, key, [Entry("1", "user", f"Is it {key}?"), Entry("2", "user", "Hm")])
        binding_queries.bind(tx, key, "notes", 1, pin)
        runs.claim(tx, RunRequest(key, run_id=key), "answer", 60)
        usage.add(tx, "@kim:x", "!room", "default", {"prompt_tokens": 10, "completion_tokens": 5})
    runs.end(tx, "ready", RunStatus.COMPLETED, "Yes", None)


async def test_rooms_sessions_runs_and_usage_add_up(db):
    await db.write(fill)

    def check(tx):
        [room] = overview.rooms(tx, 10)
        assert (room["sessions"], room["members"], room["encrypted"]) == (3, 2, 0)
        assert overview.room_name(tx, "!room", "@bot:x") == "@kim:x"
        for listed in (
            overview.sessions_in(tx, "!room", 9),
            overview.sessions_bound(tx, "notes", 9),
        ):
            assert [s["title"] == f"Is it {s['context']}?" for s in listed] == [True] * 3
        assert overview.context_counts(tx, "notes") == {"ready": 1, "dirty": 1, "waiting": 1}
        statuses = [run["status"] for run in overview.latest_runs(tx, 10)]
        assert statuses == ["queued", "queued", "completed"]
        assert overview.depths(tx)["running"] == 2
        totals = {"name": "default", "turns": 3, "prompt_tokens": 30, "completion_tokens": 15}
        totals |= {"cost": None, "unpriced_tokens": 45}
        assert overview.usage_by(tx, "model") == [totals]

    await db.read(check)
