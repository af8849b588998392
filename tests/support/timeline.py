"""A room's events, shown as a Matrix client would show them."""

from dataclasses import dataclass, field

MARK = "ai.cornball.reply"


@dataclass
class Message:
    """`event` is the first version, decrypted. `content` and `text` are the newest."""

    event: dict = field(repr=False)
    event_id: str
    sender: str
    content: dict
    edits: list[dict] = field(default_factory=list, repr=False)
    reactions: list[tuple[str, str]] = field(default_factory=list, repr=False)
    redacted: bool = False

    @property
    def text(self):
        return self.content.get("body", "")

    @property
    def html(self):
        return self.content.get("formatted_body")

    @property
    def msgtype(self):
        return self.content.get("msgtype")

    @property
    def relation(self):
        return {} if self.redacted else relation_of(self.event)

    @property
    def thread(self):
        """The root's event id, or None in the main timeline."""
        return (
            self.relation.get("event_id") if self.relation.get("rel_type") == "m.thread" else None
        )

    @property
    def encrypted(self):
        return "wire" in self.event

    @property
    def mark(self):
        """What the bot says that this event is: txn, kind, inputs, final."""
        return self.content.get(MARK, {})

    def answers(self, event_id):
        mark = self.mark
        return event_id in mark.get("inputs", ()) and mark["final"] and mark["kind"] != "status"


def relation_of(event):
    relation = event["content"].get("m.relates_to")
    return relation if isinstance(relation, dict) else {}


def shown(events):
    """The messages among `events`, with edits, reactions and redactions applied."""
    redacted = {
        event["content"].get("redacts") or event.get("redacts")
        for event in events
        if event["type"] == "m.room.redaction"
    }
    messages = {}
    for event in events:
        event_id, sender, content = event["event_id"], event["sender"], event["content"]
        gone = event_id in redacted or not content
        relation = relation_of(event)
        target = messages.get(str(relation.get("event_id")))
        if event["type"] == "m.reaction" and target and not gone:
            target.reactions.append((sender, relation.get("key")))
        elif event["type"] != "m.room.message":
            continue
        elif relation.get("rel_type") != "m.replace":
            messages[event_id] = Message(
                event, event_id, sender, {} if gone else content, redacted=gone
            )
        elif target and target.sender == sender and not (gone or target.redacted):
            target.edits.append(event)
            target.content = content.get("m.new_content", target.content)
    return list(messages.values())
