"""Erasing a person's or a room's tool calls, on both databases."""

from types import SimpleNamespace

from cornbot.db import outbox, sessions
from cornbot.feature import EraseRoom, EraseUser
from cornbot.features.approvals import tool_call_queries
from cornbot.features.approvals.feature import Approvals
from cornbot.features.approvals.tool_call_queries import StoredCall
from cornbot.features.workspaces import snapshot_pin_queries
from cornbot.features.workspaces.feature import Workspaces

APP = SimpleNamespace(settings=None, bot="@bot:x")
THREAD = "!a\r$root"


def erases(tx):
    approvals, workspaces = Approvals(APP), Workspaces(APP)
    sessions.ensure(tx, "!a", "!a")
    for name, key, user in [
        ("kim", "!a", "@kim:x"),
        ("main", "!a", "@lee:x"),
        ("thread", THREAD, "@lee:x"),
        ("similar", "!ab", "@lee:x"),
    ]:
        call = StoredCall(name, key, f"msg_{name}", "run", "notes", user, "shell", '{"a": "okapi"}')
        tool_call_queries.add(tx, call)
        tool_call_queries.grant(tx, call)
        snapshot_pin_queries.bind(tx, key, "notes", 1, None)
    tool_call_queries.mark_asked(tx, "kim", "!a")
    tool_call_queries.set_verdict(tx, "similar", "Allowed by @kim:x.")

    def remaining(table, column="session_key"):
        return {value for (value,) in tx.all(f"SELECT {column} FROM {table}")}

    approvals.erase(tx, EraseUser("@kim:x"))
    assert remaining("tool_calls", "id") == {"main", "thread", "similar"}
    assert remaining("tool_calls", "verdict") == {None}
    assert outbox.count_events(tx, "kim") == 1
    [closing] = remaining("outbox", "content")
    assert "Withdrawn" in closing and "okapi" not in closing

    for feature in approvals, workspaces:
        feature.erase(tx, EraseRoom("!a"))
    assert remaining("tool_calls") == remaining("tool_grants") == remaining("bindings") == {"!ab"}


async def test_only_the_erased_person_s_or_room_s_calls_go(db):
    await db.write(erases)
