"""Render Markdown from the outbox into at most ten messages, and a file for any remainder."""

import asyncio
import time
from dataclasses import replace
from itertools import islice

from cornbot.core.ids import Json
from cornbot.db.outbox import Outgoing
from cornbot.matrix import event_metadata
from cornbot.matrix.render import normalise
from cornbot.matrix.split_markdown import iter_parts

MAX_MESSAGES = 10
FILE_NAME = "rest-of-answer.md"
FILE_TYPE = "text/markdown"
_PAUSE_S = 0.03


async def expand_in_thread(event: Outgoing) -> list[Outgoing]:
    """Run `expand` in a worker thread. Use this for a long text.

    Rendering holds the GIL, which nearly stops the turns in other rooms. So the thread sleeps
    between two parts, for about as long as one part takes to render.
    """
    return await asyncio.to_thread(expand, event, _PAUSE_S)


def expand(event: Outgoing, pause_s: float = 0) -> list[Outgoing]:
    """Render `event.markdown`, which is slow for a long text.

    The first event keeps the transaction id and the slot. What does not fit in MAX_MESSAGES is
    returned as one more event, an `m.file` whose `markdown` is still to be uploaded.
    """
    assert event.markdown is not None
    text, start = normalise(event.markdown), event.answer_end - len(event.markdown)
    parts = []
    for part in islice(iter_parts(text), MAX_MESSAGES):
        parts.append(part)
        if pause_s and part.end < len(text):
            time.sleep(pause_s)
    events = []
    for number, part in enumerate(parts):
        content = {**part.content, **event.content}
        end = start + part.end if part.end < len(text) else event.answer_end
        rendered = replace(event, content=content, markdown=None, answer_end=end)
        events.append(_numbered(rendered, number) if number else rendered)
    if (rest := text[parts[-1].end :]).strip():
        file = replace(event, content=_file_content(event.content, rest), markdown=rest)
        events.append(_numbered(file, len(parts)))
    return events


def is_file(event: Outgoing) -> bool:
    return event.content.get("msgtype") == "m.file"


def _numbered(event: Outgoing, number: int) -> Outgoing:
    content = {
        **event.content,
        event_metadata.KEY: {**event.content[event_metadata.KEY], "part": number},
    }
    # Every part stays in the thread, but only the first is a reply to the question.
    if "rel_type" not in content.get("m.relates_to", {}):
        content.pop("m.relates_to", None)
    txn_id = f"{event.txn_id}.{number}"
    return replace(event, txn_id=txn_id, content=content, slot=None, message_id=None)


def _file_content(template: Json, text: str) -> Json:
    return {
        **template,
        # Mark the file as a status, so that its name is not taken for part of the answer when the
        # bot reads the room's history.
        event_metadata.KEY: {**template[event_metadata.KEY], "kind": "status"},
        "msgtype": "m.file",
        "body": FILE_NAME,
        "filename": FILE_NAME,
        "info": {"mimetype": FILE_TYPE, "size": len(text.encode())},
        "m.mentions": {},
    }
