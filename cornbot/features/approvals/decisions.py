"""Read an operator's answer to a request for approval, given as a reaction or in words."""

import logging
import re

from cornbot.chat import message_parsing
from cornbot.config.access import is_operator, may_chat
from cornbot.config.live_settings import LiveSettings
from cornbot.core.ids import EventId, SessionKey, UserId, derived_id
from cornbot.core.session_types import Session, session_key
from cornbot.db import outbox, sessions
from cornbot.db.interface import Tx
from cornbot.db.outbox import Outgoing
from cornbot.features.approvals import tool_approval, tool_call_queries
from cornbot.features.approvals.tool_approval import Decision
from cornbot.features.approvals.tool_call_queries import CallState, StoredCall
from cornbot.matrix import posting
from cornbot.matrix.events import Event, Reaction, RoomMessage
from cornbot.matrix.inbox import IncomingEvent
from cornbot.matrix.render import escape_markdown
from cornbot.matrix.room_state_view import Room

log = logging.getLogger(__name__)

_WORDS: dict[str, Decision] = {
    **dict.fromkeys(("👍", "yes", "y", "yes please", "allow", "approve"), "allow"),
    **dict.fromkeys(("♾", "always", "yes always", "always allow"), "always"),
    **dict.fromkeys(("👎", "no", "n", "no thanks", "deny"), "deny"),
}
_MAX_ANSWER_CHARS = 600
_OUTCOMES = {"allow": "Allowed", "always": "Allowed for this conversation", "deny": "Denied"}


def decision_in(text: str) -> Decision | None:
    """Return what a reaction or a message decides, ignoring punctuation and skin tones."""
    plain = re.sub("[.,!\ufe0e\ufe0f\U0001f3fb-\U0001f3ff]", " ", text.casefold())
    return _WORDS.get(" ".join(plain.split()))


class DecisionListener:
    """Looks at each incoming event, and returns True if it was an answer to a request."""

    def __init__(self, settings: LiveSettings, bot: UserId) -> None:
        self._settings, self._bot = settings, bot

    def __call__(self, tx: Tx, incoming: IncomingEvent) -> bool:
        event, settings = incoming.event, self._settings.current
        if not (settings.workspaces and incoming.live):
            return False
        if event.sender == self._bot:
            _on_own_event(tx, event)
        elif not may_chat(settings.access, event.sender, event.room):
            return False
        elif isinstance(event, Reaction) and (decision := decision_in(event.key)):
            call = _call_asked_by(tx, event, event.target)
            if call and (posted := outbox.slot_of(tx, event.target)):
                self._apply(tx, call, decision, event, sessions.get(tx, SessionKey(posted.lane)))
                return True
        elif isinstance(event, RoomMessage) and event.msgtype != "m.notice":
            waiting = tool_call_queries.awaiting_approval(tx)
            if self._read_written_answer(tx, event, waiting, incoming.is_late):
                return True
            _explain_wait(tx, event, waiting)
        return False

    def _read_written_answer(
        self, tx: Tx, message: RoomMessage, waiting: list[StoredCall], delayed: bool
    ) -> bool:
        may_answer = message.msgtype == "m.text" and (waiting or message.reply_to)
        if not may_answer or (decision := written_decision(tx, message, self._bot)) is None:
            return False
        key = session_key(message.room, message.thread)
        if named := _call_asked_by(tx, message, message.reply_to or message.thread):
            candidates = [named]
        elif message.reply_to or message.mentions - {self._bot, message.sender}:
            return False
        else:
            # A bystander's "yes" is most likely meant for somebody else.
            may_decide = is_operator(self._settings.current.access, message.sender)
            candidates = [
                call
                for call in waiting
                if call.asked_in == key
                and _was_shown_before(call, message, delayed)
                and (may_decide or call.user == message.sender)
            ]
        if not candidates:
            return False
        sessions.ensure(tx, key, message.room, message.thread)
        session = sessions.get(tx, key)
        if len(candidates) > 1:
            text = "Several requests are waiting here. React or reply to the one that you mean."
            posting.notify(tx, session, derived_id("unheard", message.id), text, [message.id])
        else:
            self._apply(tx, candidates[0], decision, message, session)
        return True

    def _apply(
        self, tx: Tx, call: StoredCall, decision: Decision, answer: Event, session: Session
    ) -> None:
        """Record a decision, or else say in `session` why it does not count."""
        if call.state != CallState.ASKING:
            text = "That request is no longer open, so this changed nothing."
        elif not is_operator(self._settings.current.access, answer.sender):
            text = "Only an operator can decide that, and I have asked one. `!stop` cancels it."
        else:
            tool_approval.decide(tx, call, decision)
            tool_call_queries.set_verdict(tx, call.id, _verdict(decision, answer.sender))
            log.info("%s answered %r to %s (%s)", answer.sender, decision, call.tool, call.id)
            return
        if isinstance(answer, RoomMessage):
            posting.notify(tx, session, derived_id("unheard", answer.id), text, [answer.id])
        else:
            # With this id, a person who keeps tapping is told only once.
            posting.notify(tx, session, derived_id("unheard", call.id, answer.sender, text), text)


def decide_in_console(tx: Tx, call: StoredCall, decision: Decision) -> bool:
    """Record a decision from the web console, and tell the room. False if the call has closed."""
    if not tool_approval.decide(tx, call, decision):
        return False
    verdict = f"{_OUTCOMES[decision]} by an operator in the console."
    tool_call_queries.set_verdict(tx, call.id, verdict)
    session = sessions.get(tx, call.session_key)
    # A request that was posted in this session is edited to show the verdict.
    if session.room_id and call.asked_in != session.key:
        text = escape_markdown(f"{call.tool}: {verdict}")
        posting.notify(tx, session, f"{call.id}.console", text)
    return True


def written_decision(tx: Tx, message: RoomMessage, bot: UserId) -> Decision | None:
    """Like `decision_in`, for a message that may begin with the bot's name."""
    if len(message.text) > _MAX_ANSWER_CHARS:
        return None
    names = message_parsing.names_of(bot, Room(tx, message.room).display_name(bot))
    return decision_in(message_parsing.parse_text(message.text, names, ()).text)


def _explain_wait(tx: Tx, message: RoomMessage, waiting: list[StoredCall]) -> None:
    """If someone writes again while their call awaits approval, tell them so, once per call."""
    key = session_key(message.room, message.thread)
    for call in waiting:
        is_asker = (call.session_key, call.user) == (key, message.sender)
        if is_asker and not message.text.lstrip().startswith(("!", "/")):
            text = (
                f"I am waiting for an operator to approve {escape_markdown(call.tool)}, and will "
                "go on after that. `!stop` cancels it."
            )
            posting.notify(tx, sessions.get(tx, key), f"{call.id}.waiting", text)


def _was_shown_before(call: StoredCall, message: RoomMessage, delayed: bool) -> bool:
    """Whether the call's request appeared in the room before `message` was written.

    A repeated "yes" to one request must not approve the next request, which nobody has read yet.
    """
    # Events normally arrive in the room's order, so timestamps are compared only for a delayed one.
    return call.shown_at is not None and not (delayed and message.timestamp < call.shown_at)


def _call_asked_by(tx: Tx, answer: Event, target: EventId | None) -> StoredCall | None:
    """Return the call that `target` asks about, provided that the answer is in the same room."""
    own = outbox.slot_of(tx, target) if target else None
    if own is None:
        return None
    slot, lane = own
    where = sessions.find(tx, SessionKey(lane))
    return tool_call_queries.get(tx, slot) if where and where.room_id == answer.room else None


def _verdict(decision: str, operator: UserId) -> str:
    return f"{_OUTCOMES[decision]} by {operator}."


def erase_verdicts_of(tx: Tx, operator: UserId) -> None:
    """Remove an operator's name from the calls that they allowed or denied."""
    tool_call_queries.clear_verdicts(tx, [_verdict(decision, operator) for decision in _OUTCOMES])


def _on_own_event(tx: Tx, own: Event) -> None:
    """When sync brings a request back, record that it is shown, and add 👍 and 👎 to it."""
    if not (own.metadata and own.metadata.txn.startswith("call_")):
        return
    call = tool_call_queries.get(tx, own.metadata.txn)
    if call and call.state == CallState.ASKING:
        tool_call_queries.mark_shown(tx, call.id, own.timestamp)
        # These reactions let an operator answer with one tap. Under a rate limit they are not sent.
        for number, key in enumerate(("👍", "👎")):
            relation = {"rel_type": "m.annotation", "event_id": own.id, "key": key}
            txn_id, content = f"{call.id}.offer{number}", {"m.relates_to": relation}
            outbox.enqueue(
                tx, Outgoing(txn_id, own.room, content, "m.reaction", call.asked_in, draft=True)
            )
