"""What counts as the answer to a question, and which questions stay open."""

import json

from hypothesis import given
from hypothesis import strategies as st

from cornbot.chat.file_uploader import FileUploader
from cornbot.core.errors import MatrixError
from cornbot.core.run_types import RunRequest
from cornbot.db import outbox, pending_uploads, replies, runs, sessions
from cornbot.db.replies import Reply
from cornbot.features.approvals import request_message, tool_call_queries
from cornbot.features.approvals.decisions import DecisionListener
from cornbot.features.approvals.request_poster import RequestPoster
from cornbot.matrix import events, outgoing_content
from cornbot.matrix.homeserver_rate_limit import RateEstimator
from cornbot.matrix.inbox import IncomingEvent
from cornbot.matrix.markdown_parser import parse

BOT = "@bot:localhost"


async def ask(harness, content="x"):
    """A write that waits, and its question's content."""
    await harness.start()
    write = (await harness.turn()).call("write_file", path="a", content=content)
    call = await harness.question()
    await harness.db.write(
        lambda tx: request_message.ask(tx, call, sessions.get(tx, "!room"), ["@op:localhost"])
    )
    return write, (await harness.db.read(lambda tx: outbox.next_event(tx, "!room")))[0]


async def start_answer(harness):
    """Store the pending answer and the run that a room's waiting call belongs to."""
    request = RunRequest("!room", run_id=(await harness.question()).run_id)
    await harness.db.write(lambda tx: replies.add(tx, Reply("msg", "!room", ("$q",), "msg")))
    await harness.db.write(lambda tx: runs.claim(tx, request, "msg", 60))


async def update_requests(harness):
    service = RequestPoster(
        harness.live, harness.db, harness.clock, None, RateEstimator(harness.clock.monotonic)
    )
    await harness.db.write(service._update_requests)


async def test_a_yes_said_before_the_question_does_not_answer_it(harness):
    write, asked = await ask(harness)
    await harness.db.write(lambda tx: outbox.mark_sent(tx, asked, "$asked", is_edit=False))

    async def hear(sender, content, at, delayed=False):
        raw = {"type": "m.room.message", "event_id": f"${at}", "origin_server_ts": at}
        event = events.parse("!room", {**raw, "sender": sender, "content": content})
        arrival = IncomingEvent(event, True, delayed, 0)
        return await harness.db.write(lambda tx: DecisionListener(harness.live, BOT)(tx, arrival))

    yes = {"msgtype": "m.text", "body": "yes"}
    assert not await hear("@op:localhost", yes, 1)
    await hear(BOT, outgoing_content.content_of(asked, None, related=True), 3)
    assert not await hear("@op:localhost", yes, 2, delayed=True)
    assert await hear("@op:localhost", yes, 4, delayed=True)
    assert not (await write).is_error


async def test_a_long_call_whose_file_is_refused_is_denied(harness, monkeypatch):
    async def refuse(*_):
        raise MatrixError("Too large", status=413)

    monkeypatch.setattr("cornbot.matrix.media.upload", refuse)
    content = "long" + " " * 2000 + "way off"
    write, _ = await ask(harness, content)
    post = await harness.db.read(pending_uploads.oldest)
    assert json.loads(post.data)["arguments"]["content"] == content
    assert b" " * 16 not in post.data
    await FileUploader(harness.db, harness.clock, None)._deliver(post)
    await start_answer(harness)
    await update_requests(harness)
    assert "could not be posted" in (await write).text


async def test_a_question_whose_run_a_correction_dropped_is_withdrawn(harness):
    write, _ = await ask(harness)
    await harness.db.write(lambda tx: replies.add(tx, Reply("msg", "!room", ("$q",), "msg")))
    await update_requests(harness)
    assert not await harness.db.read(tool_call_queries.awaiting_approval)
    assert (await write).is_error


async def test_a_request_shows_what_would_change_in_the_file(harness):
    harness.write("a", "".join(f"line {number}\r\n" for number in range(50)).encode("utf-16"))
    await harness.start()
    turn = await harness.turn()
    for tool, arguments, diff in [
        ("edit_file", {"old_text": "line 49", "new_text": "end"}, " line 48\n-line 49\n+end"),
        ("write_file", {"content": "line 0\n"}, " line 0\n-line 1\n-line 2"),
        ("edit_file", {"old_text": "absent", "new_text": "x"}, None),
    ]:
        call = turn.call(tool, path="a", **arguments)
        stored = (await harness.question()).diff
        assert diff in stored if diff else stored is None
        await harness.answer("deny")
        await call


@given(st.lists(st.text('`\t a<*\u202e\u200b\x1b\\"', max_size=400), min_size=1, max_size=30))
def test_a_diff_is_bounded_and_hides_nothing(lines):
    markdown = request_message.render_diff("\n".join(f"+{line}" for line in lines))
    assert markdown.replace("\n", "").replace("\t", "").isprintable() and len(markdown) < 3500
    fences = [token.content for token in parse(markdown) if token.type == "fence"]
    shown = "".join(fences).splitlines()
    for text, line in zip(shown, lines, strict=False):
        assert text[1:] == line or json.loads(text[1:]) == line
    assert ("not shown" in markdown) == (len(shown) < len(lines))
