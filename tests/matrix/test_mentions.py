"""When an event may go without its empty `m.mentions`."""

import pytest

from cornbot.core.clock import Clock
from cornbot.matrix.mentions import is_needless
from cornbot.matrix.rooms import Room
from cornbot.store import rooms
from cornbot.store.sqlite import SqliteDatabase

BOT = "@bot:x"


@pytest.mark.parametrize(
    ("body", "names", "mentions", "needless"),
    [
        ("I am the bot", ["Kim"], {}, True),
        ("Hello", [None, ""], {}, True),
        ("Hello", ["Kim"], {"user_ids": ["@user0:x"]}, False),
        ("Hello KIM", ["Kim"], {}, False),
        ("Hello user0", ["Kim"], {}, False),
        ("Hello @all", ["Kim"], {}, False),
        ("Hello", ["H*o"], {}, False),
        ("Hello", [7], {}, False),
        ("Hello", ["Kim"] * 8, {}, False),
    ],
)
async def test_it_is_kept_wherever_an_old_rule_could_match(
    tmp_path, cleanup, body, names, mentions, needless
):
    def decide(tx):
        members = {BOT: "bot"} | {f"@user{n}:x": name for n, name in enumerate(names)}
        for user, name in members.items():
            content = {"membership": "join", "displayname": name}
            rooms.put_state(tx, "!room", "m.room.member", user, user, content)
        return is_needless({"body": body, "m.mentions": mentions}, Room(tx, "!room"), BOT)

    db = await SqliteDatabase.open(tmp_path, Clock())
    cleanup.push_async_callback(db.close)
    assert await db.write(decide) is needless
