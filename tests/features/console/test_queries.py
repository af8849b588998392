"""The console's queries give the same rows on both databases."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cornbot.core.run_types import RunRequest, RunStatus
from cornbot.core.session_types import Entry
from cornbot.db import queue_depths, replies, room_names, rooms, runs, sessions, transcript
from cornbot.features.console import queries
from cornbot.features.console.pagination import Page, requested_page
from cornbot.features.workspaces import snapshot_pin_queries
from cornbot.features.workspaces import workspace_state_queries as workspace_queries
from cornbot.route_types import ApiError

ALL = Page("page", 1, 100, 0)


def fill(tx):
    rooms.set_membership(tx, "!room", "join")
    for user in ("@bot:x", "@kim:x"):
        rooms.put_state(tx, "!room", "m.room.member", user, user, {"membership": "join"})
    rooms.put_state(tx, "!room", "m.room.name", "", "@kim:x", {"name": ["not text"]})
    workspace_queries.request_start(tx, "notes")
    workspace_queries.record_progress(tx, "notes", 1, workspace_queries.WorkspaceState.STARTED, 1)
    workspace_queries.store_snapshot(tx, "notes", 1, "new", 1, "[]")
    for key, pin in {"ready": "new", "dirty": "old", "waiting": None}.items():
        sessions.ensure(tx, key, "!room", f"${key}")
        transcript.append(tx, key, [Entry("1", "user", f"Is it {key}?"), Entry("2", "user", "Hm")])
        snapshot_pin_queries.bind(tx, key, "notes", 1, pin)
        runs.claim(tx, RunRequest(key, run_id=key), "answer", 60)
    runs.end(tx, "ready", RunStatus.COMPLETED, "Yes", None)


async def test_rooms_sessions_and_runs_add_up(db):
    await db.write(fill)

    def check(tx):
        [room] = queries.rooms(tx, ALL)
        assert (room.members, room.is_encrypted, room.is_joined) == (2, False, True)
        assert queries.room(tx, "!room") == room
        assert (queries.count_rooms(tx), queries.count_sessions_in(tx, "!room")) == (1, 3)
        assert room_names.room_name(tx, "!room", "@bot:x") == "@kim:x"
        for listed in (
            queries.sessions_in(tx, "!room", ALL),
            queries.sessions_of_workspace(tx, "notes", ALL),
        ):
            assert [s.title == f"Is it {s.workspace_state}?" for s in listed] == [True] * 3
        counts = queries.count_sessions_by_state(tx, "notes")
        assert counts == {"ready": 1, "dirty": 1, "waiting": 1}
        statuses = [run.status for run in queries.latest_runs(tx, ALL)]
        assert statuses == ["queued", "queued", "completed"]
        assert queue_depths.depths(tx).running == 2
        assert [m.text for m in queries.messages(tx, "ready", Page("page", 2, 1, 2))] == ["Hm"]

    await db.read(check)


async def test_an_answer_that_was_given_memory_is_listed_with_its_question(db):
    def story(tx):
        fill(tx)
        transcript.append(tx, "ready", [Entry("answer", "assistant", "Yes")])
        replies.record(tx, replies.Reply("answer", "ready", ("2",), "slot"))
        rows = [("ready", "answer", f"$old{n}", None, "!room", None, n, 0) for n in range(2)]
        tx.many("INSERT INTO memory_given VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
        [answer] = queries.answers_given_memory(tx, ALL)
        assert (answer.question, answer.given) == ("Hm", 2)
        counts = [queries.count_answers_given_memory(tx, m) for m in (None, "$old1", "$other")]
        assert counts == [1, 1, 0]

    await db.write(story)


async def test_each_http_run_has_its_own_question(db):
    def ask(tx, text):
        sessions.ensure(tx, "thread")
        runs.claim(tx, RunRequest("thread", run_id=text), f"answer to {text}", 60)
        transcript.append(tx, "thread", [Entry(text, "user", text)])

    for text in ("one", "two"):
        await db.write(lambda tx, text=text: ask(tx, text))
        await db.write(lambda tx, text=text: runs.end(tx, text, RunStatus.COMPLETED, "", None))
    listed = await db.read(lambda tx: queries.latest_runs(tx, ALL, "thread"))
    assert [(run.id, run.question) for run in listed] == [("two", "two"), ("one", "one")]


def asking_for(page):
    return SimpleNamespace(request=SimpleNamespace(query={"page": str(page)}))


@given(st.integers(0, 60), st.integers(1, 9))
def test_the_pages_of_a_list_hold_each_item_once(total, size):
    pages = {requested_page(asking_for(number), total, size) for number in range(70)}
    in_order = sorted(pages, key=lambda page: page.number)
    assert [item for page in in_order for item in page.of(range(total))] == list(range(total))


@pytest.mark.parametrize("text", ["", "-1", "two", "²", "9" * 5000])
def test_a_page_that_is_no_number_is_refused(text):
    with pytest.raises(ApiError, match="page: It must be a page number"):
        requested_page(asking_for(text), 10, 5)
