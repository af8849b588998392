"""The stored form of queue items, which an upgrade may find waiting."""

import json
from dataclasses import replace

from cornbot.db import queue
from cornbot.db.queue import (
    FoundAnswer,
    ItemKind,
    QueuedCommand,
    QueuedCorrection,
    QueuedMessage,
    QueuedRetry,
)
from tests.runtime.harness import KEY, open_harness


def item(item_type, kind, **fields):
    return item_type(KEY, f"${kind}", kind, "@kim:x", "Hi", **fields)


FILE = {"msgtype": "m.file"}
STORED = [
    (
        item(QueuedMessage, ItemKind.UNSURE, reply_to="$a", attachment=FILE, mentions_others=True),
        {"reply_to": "$a", "attachment": FILE, "to_others": True},
    ),
    (
        item(
            QueuedMessage,
            ItemKind.CONTEXT,
            follows="$a",
            from_bot=True,
            answered_inputs=("$b",),
            found_answer=FoundAnswer("msg", "Yes", "$c"),
        ),
        {
            "follows": "$a",
            "from_bot": True,
            "settled": ["$b"],
            "answer": {"id": "msg", "text": "Yes", "event": "$c"},
        },
    ),
    (
        item(QueuedCommand, ItemKind.COMMAND, name="clear", stale=True, delayed=True),
        {"command": "clear", "stale": True, "delayed": True},
    ),
    (item(QueuedCorrection, ItemKind.EDIT, target="$a"), {"of": "$a"}),
    (
        item(QueuedRetry, ItemKind.QUESTION, inputs=("$a",), slot=None),
        {"again": {"inputs": ["$a"], "slot": None}},
    ),
]


async def test_each_type_is_stored_under_the_released_keys_and_read_back(tmp_path):
    async with open_harness(tmp_path) as harness:
        await harness.db.write(lambda tx: [queue.add(tx, each) for each, _ in STORED])
        rows = await harness.db.read(lambda tx: tx.all("SELECT details FROM queue ORDER BY seq"))
        items = await harness.db.read(lambda tx: queue.first_items(tx, KEY, 10))
    read = [
        (replace(each, seq=0), json.loads(row[0])) for each, row in zip(items, rows, strict=True)
    ]
    assert read == STORED
