"""An answer after tool work is a new event, however far the stream is behind the run."""

import asyncio
import json
from itertools import count

import pytest

from cornbot.chat import final_reply
from cornbot.chat.streaming import DraftStreamer
from cornbot.core.run_types import AnswerText, RunRequest, RunStatus
from cornbot.db import replies, run_log, runs, sessions
from cornbot.db.sqlite import SqliteDatabase
from cornbot.matrix.homeserver_rate_limit import RateEstimator
from tests.support.clock import SkippingClock
from tests.support.waiting import eventually

CALL = None


class Scene:
    """A run that the test writes by hand, and a stream that it can hold up."""

    def __init__(self, db, clock, earlier):
        self.db, self.clock, self.earlier = db, clock, earlier
        self.reply = replies.Reply("msg", "key", ("$asked",), "msg")
        self.request = RunRequest("key")
        self.output, self.indexes = AnswerText(earlier), count(1)

    def begin(self, tx):
        sessions.ensure(tx, "key", "!room")
        replies.add(tx, self.reply)
        runs.claim(tx, self.request, "msg", 600)
        return sessions.get(tx, "key")

    def write(self, tx, steps):
        for text in steps:
            kind = "tool.call" if text is CALL else "message"
            fields = {"persistence": "durable", **({"text": text} if text else {})}
            self.output.add(kind, True, text)
            line = run_log.PendingChunk(kind, "{}", fields=fields)
            run_log.append(tx, self.request.run_id, [(next(self.indexes), line)])

    def end(self, tx, steps):
        self.write(tx, steps)
        run = runs.end(tx, self.request.run_id, RunStatus.COMPLETED, self.output.text, None)
        final_reply.post_answer(tx, run)

    async def events(self):
        """The newest text of each event."""
        sql = "SELECT slot, content FROM outbox ORDER BY seq"
        rows = await self.db.read(lambda tx: tx.all(sql))
        return list({slot: json.loads(content)["body"] for slot, content in rows}.values())

    async def play(self, seen, unseen):
        """The stream drafts each batch that it sees. The rest comes with the run's end."""
        session = await self.db.write(self.begin)
        budget, run_id = RateEstimator(self.clock.monotonic), self.request.run_id
        stream = DraftStreamer(
            self.db,
            self.clock,
            budget,
            session,
            self.reply,
            run_id,
            drafts=True,
            earlier=self.earlier,
        )

        async def let_time_pass(chunk):
            self.clock.skipped += 1

        ended = asyncio.Event()
        following = asyncio.create_task(stream.run(ended, let_time_pass))
        for steps in seen:
            await self.db.write(lambda tx, steps=steps: self.write(tx, steps))

            async def drafted(last=steps[-1]):
                return any(text.endswith(last) for text in await self.events())

            await eventually(drafted)
        await self.db.write(lambda tx: self.end(tx, unseen))
        ended.set()
        await following
        return await self.events()


@pytest.mark.parametrize("earlier", ["", "Before the crash."])
@pytest.mark.parametrize(
    ("seen", "unseen", "events"),
    [
        ([["Look."]], [CALL, "Noon."], ["Look.", "Noon."]),
        ([["Look."], [CALL, "Noon."]], [], ["Look.", "Noon."]),
        ([["Look."]], [CALL, CALL, "Again.", CALL, "Noon."], ["Look.", "Again.\n\nNoon."]),
        ([["Look."], [CALL, "Again."]], [CALL, "Noon."], ["Look.", "Again.", "Noon."]),
        ([], ["Look.", CALL, "Noon."], ["Look.\n\nNoon."]),
        ([["Look.", CALL, "Noon."]], ["Sharp."], ["Look.\n\nNoon.\n\nSharp."]),
        ([["Look.", CALL, "Again."]], [CALL, "Noon."], ["Look.\n\nAgain.", "Noon."]),
        ([["Look."]], [CALL], ["Look."]),
    ],
)
async def test_only_words_shown_before_tool_work_get_an_event_of_their_own(
    tmp_path, earlier, seen, unseen, events
):
    clock = SkippingClock()
    db = await SqliteDatabase.open(tmp_path, clock)
    try:
        shown = await Scene(db, clock, earlier).play(seen, unseen)
    finally:
        await db.close()
    assert shown == [f"{earlier}\n\n{events[0]}".strip(), *events[1:]]
