"""Parse a conversation of a claude.ai data export.

A message has `content` blocks, and a `text` that repeats them with reasoning and placeholders for
tool calls mixed in. Older exports have only `text`. Long pasted text and uploaded documents are
`attachments`, whose text is in the export. For `files`, such as pictures, the export has only the
names.
"""

from cornbot.core.ids import Json
from cornbot.core.json_access import list_at, objects, text_at
from cornbot.features.imports.conversation import (
    Conversation,
    Message,
    attachment,
    join_parts,
    read_time,
)

SOURCE = "Claude"


def is_conversation(raw: Json) -> bool:
    return isinstance(raw.get("chat_messages"), list)


def parse(raw: Json) -> Conversation:
    listed = list_at(raw, "chat_messages")
    readable = [each for each in listed if text_at(each, "sender") in ("human", "assistant")]
    messages = (_parse_message(number, each) for number, each in enumerate(readable))
    return Conversation(
        SOURCE,
        text_at(raw, "uuid"),
        text_at(raw, "name"),
        read_time(raw.get("created_at")),
        [message for message in messages if message.text],
        unreadable=len(listed) - len(readable),
    )


def _parse_message(number: int, raw: Json) -> Message:
    blocks = objects(raw.get("content"))
    parts = [text_at(b, "text") for b in blocks if b.get("type") in ("text", "voice_note")]
    if not blocks:
        parts = [text_at(raw, "text")]
    attached = objects(raw.get("attachments"))
    names = {text_at(each, "file_name") for each in attached}
    attached += [f for f in objects(raw.get("files")) if text_at(f, "file_name") not in names]
    parts += [
        attachment(text_at(a, "file_name"), text_at(a, "extracted_content")) for a in attached
    ]
    is_assistant = raw["sender"] == "assistant"
    return Message(
        text_at(raw, "uuid") or str(number),
        join_parts(parts),
        read_time(raw.get("created_at")),
        is_assistant,
        SOURCE if is_assistant else None,
    )
