"""Parse a conversation of a ChatGPT data export.

Its `mapping` is a tree of messages, which branches wherever a question was edited or an answer was
generated again. The branch that the user last saw ends at `current_node`, and only that one is
imported. System messages, custom instructions, reasoning and tool calls are left out.
"""

import re

from cornbot.core.ids import Json
from cornbot.core.json_access import list_at, objects, section, text_at
from cornbot.features.imports.conversation import (
    Conversation,
    Message,
    attachment,
    join_parts,
    read_time,
)

SOURCE = "ChatGPT"

# ChatGPT wraps citations and other widgets in private-use characters. An "entity" widget is
# replaced by its name, and the others are removed.
_ENTITY = re.compile('\ue200entity\ue202\\["[^"]{0,100}", ?"([^"]{0,500})"[^\ue200\ue201]*\ue201')
_WIDGET = re.compile("\ue200[^\ue200\ue201]*\ue201|[\ue203\ue204\ue206]")


def is_conversation(raw: Json) -> bool:
    return isinstance(raw.get("mapping"), dict) and ("current_node" in raw or "title" in raw)


def parse(raw: Json) -> Conversation:
    nodes = {key: node for key, node in section(raw, "mapping").items() if isinstance(node, dict)}
    branch = _branch_to(nodes, text_at(raw, "current_node"))
    found = (_parse_message(key, section(nodes[key], "message")) for key in branch)
    return Conversation(
        SOURCE,
        text_at(raw, "conversation_id") or text_at(raw, "id"),
        text_at(raw, "title"),
        read_time(raw.get("create_time")),
        [message for message in found if message],
        unreadable=len(section(raw, "mapping")) - len(nodes),
    )


def _branch_to(nodes: dict[str, Json], leaf: str) -> list[str]:
    """Return the keys from the root down to `leaf`, or to the newest leaf if it is missing."""
    if leaf not in nodes:
        parents = {text_at(node, "parent") for node in nodes.values()}
        leaves = [key for key in reversed(nodes) if key not in parents]
        leaf = max(leaves, key=lambda key: _time_of(nodes[key]), default="")
    branch: dict[str, None] = {}
    while leaf in nodes and leaf not in branch:
        branch[leaf] = None
        leaf = text_at(nodes[leaf], "parent")
    return list(reversed(branch))


def _time_of(node: Json) -> float:
    return read_time(section(node, "message").get("create_time")) or 0


def _parse_message(key: str, raw: Json) -> Message | None:
    role = text_at(raw, "author", "role")
    if (
        role not in ("user", "assistant")
        or text_at(raw, "recipient") not in ("", "all")
        or text_at(raw, "content", "content_type") not in ("", "text", "multimodal_text")
        or section(raw, "metadata").get("is_visually_hidden_from_conversation")
    ):
        return None
    # A part is a string, or an object for a picture or for speech, which has its transcript.
    parts = [
        p if isinstance(p, str) else text_at(p, "text") for p in list_at(raw, "content", "parts")
    ]
    is_assistant = role == "assistant"
    if is_assistant:
        parts = [_WIDGET.sub("", _ENTITY.sub(r"\1", part)) for part in parts]
    files = objects(list_at(raw, "metadata", "attachments"))
    text = join_parts([*parts, *(attachment(text_at(file, "name")) for file in files)])
    name = SOURCE if is_assistant else None
    return (
        Message(key, text, read_time(raw.get("create_time")), is_assistant, name) if text else None
    )
