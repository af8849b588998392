"""A call that is decided in the console, where its room has no request to edit."""

import pytest

from cornbot.core.run_types import RunRequest
from cornbot.db import runs, sessions
from cornbot.features.approvals import tool_call_queries
from cornbot.features.approvals.decisions import decide_in_console
from cornbot.features.approvals.tool_call_queries import CallState, StoredCall
from cornbot.features.console.approval_views import waiting_calls


@pytest.mark.parametrize("room", ["!room:x", None])
async def test_the_first_decision_counts_and_only_a_room_is_told(db, room):
    def story(tx):
        sessions.ensure(tx, "session", room)
        runs.claim(tx, RunRequest("session", run_id="run"), "answer", 60)
        call = StoredCall("call_1", "session", "answer", "run", "notes", "@kim:x", "shell", "{}")
        tool_call_queries.add(tx, call)
        assert [each["id"] for each in waiting_calls(tx, "@bot:x")] == [call.id]
        assert decide_in_console(tx, call, "allow")
        assert not decide_in_console(tx, call, "deny")
        assert tool_call_queries.get(tx, call.id).state is CallState.APPROVED
        assert waiting_calls(tx, "@bot:x") == []
        return tx.all("SELECT content FROM outbox")

    posted = await db.write(story)
    told = ["shell: Allowed by an operator in the console." in content for (content,) in posted]
    assert told == ([True] if room else [])
