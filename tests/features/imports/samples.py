"""Small exports, written for these tests in the shape that each service gives them."""

import io
import json
import zipfile

BOT, KIM, LEE = "@cornbot:example.org", "@kim:example.org", "@lee:example.org"
START = 1_700_000_000


def chatgpt_message(role, *parts, content_type="text", at=None, **fields):
    content = {"content_type": content_type, "parts": list(parts)}
    return {"author": {"role": role}, "create_time": at, "content": content, **fields}


def chatgpt_conversation(name, *messages):
    mapping = {"node0": {"message": None, "parent": None}}
    for n, message in enumerate(messages, 1):
        mapping[f"node{n}"] = {"message": message, "parent": f"node{n - 1}"}
    return {
        "title": name,
        "create_time": START + 0.5,
        "mapping": mapping,
        "current_node": f"node{len(messages)}",
        "conversation_id": f"id-{name}",
    }


def chatgpt():
    hidden = {"is_visually_hidden_from_conversation": True}
    picture = {"content_type": "image_asset_pointer", "asset_pointer": "sediment://file_1"}
    speech = {"content_type": "audio_transcription", "text": "Is it ripe?"}
    cited = 'Try \ue200entity\ue202["city","Évora","Portugal"]\ue201.\ue200cite\ue202turn0\ue201'
    trip = chatgpt_conversation(
        "Trip",
        chatgpt_message("system", ""),
        chatgpt_message("user", "custom instructions", metadata=hidden),
        chatgpt_message("user", "Where in Portugal?", at=(START + 1) * 1000),
        chatgpt_message("assistant", "reasoning", content_type="thoughts"),
        chatgpt_message("assistant", "search()", recipient="web"),
        chatgpt_message("tool", "results"),
        chatgpt_message("assistant", cited, at=START + 9, recipient="all"),
        chatgpt_message(
            "user",
            picture,
            speech,
            content_type="multimodal_text",
            metadata={"attachments": [{"name": "fig.jpg"}]},
        ),
    )
    abandoned = chatgpt_message("assistant", "an answer that was generated again", at=START + 2)
    trip["mapping"]["abandoned"] = {"message": abandoned, "parent": "node3"}
    return [trip, {**chatgpt_conversation("Empty"), "title": None}]


def claude():
    def message(n, sender, text, **fields):
        at = f"2023-11-14T22:13:2{n}.000000Z"
        return {"uuid": f"m{n}", "sender": sender, "text": text, "created_at": at, **fields}

    blocks = [
        {"type": "thinking", "thinking": "reasoning"},
        {"type": "tool_use", "name": "search", "input": {"title": "x", "mapping": {}}},
        {"type": "text", "text": "It needs 500 g of flour."},
    ]
    pasted = [{"file_name": "bread.txt", "extracted_content": "Crème brûlée bread"}]
    messages = [
        message(1, "human", "", content=[], attachments=pasted, files=[{"file_name": "bread.txt"}]),
        message(2, "assistant", "reasoning It needs 500 g of flour.", content=blocks),
        message(3, "human", "Thanks"),
    ]
    started = "2023-11-14T22:13:20Z"
    return [{"uuid": "c1", "name": "Bread", "created_at": started, "chat_messages": messages}]


def event(name, sender, seconds, body=None, **fields):
    content = {"msgtype": "m.text", "body": body, **fields.pop("content", {})} if body else {}
    return {
        "type": "m.room.message",
        "event_id": f"${name}",
        "sender": sender,
        "origin_server_ts": (START + seconds) * 1000,
        "content": fields.pop("content", content),
        **fields,
    }


def element():
    def relation(**fields):
        return {"m.relates_to": fields}

    def edit(name, sender, body):
        new = {"m.new_content": {"msgtype": "m.text", "body": body}}
        return event(
            name, sender, 8, "*", content=new | relation(rel_type="m.replace", event_id="$1")
        )

    reply = relation(**{"m.in_reply_to": {"event_id": "$1"}})
    messages = [
        event("join", KIM, 0, type="m.room.member", state_key=KIM, content={"displayname": "Kim"}),
        event("1", KIM, 1, "Dinner at 6"),
        event("2", LEE, 2, f"> <{KIM}> Dinner at 6\n\nSee you", content=reply),
        event("3", LEE, 3, "** Unable to decrypt **", content={"msgtype": "m.bad.encrypted"}),
        event("redacted", LEE, 4),
        event("4", KIM, 5, "Who has keys?"),
        event("5", BOT, 6, "Lee does.", content=relation(rel_type="m.thread", event_id="$4")),
        event("6", BOT, 7, "Thinking", content={"msgtype": "m.notice"}),
        edit("7", KIM, "Dinner at 7"),
        edit("8", LEE, "an edit by someone else"),
        event("9", LEE, 90_000, "Größe", content={"msgtype": "m.image", "filename": "a.png"}),
    ]
    return {"room_name": "Family", "topic": "", "exported_by": "Kim", "messages": messages}


def zipped(files):
    """A zip file of bytes and JSON values, by name."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, value in files.items():
            archive.writestr(name, value if isinstance(value, bytes) else json.dumps(value))
    return buffer.getvalue()
