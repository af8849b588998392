"""The background job that posts requests for approval, and edits them once they are decided."""

import logging
from functools import partial
from typing import NamedTuple

from cornbot.config.access import is_operator
from cornbot.config.live_settings import LiveSettings
from cornbot.core.clock import Clock
from cornbot.core.errors import MatrixError
from cornbot.core.ids import Json, RoomId, UserId
from cornbot.db import pending_uploads, replies, rooms, runs, sessions
from cornbot.db.interface import Database, Tx
from cornbot.features.approvals import request_message, tool_approval, tool_call_queries
from cornbot.features.approvals.tool_call_queries import CallState, StoredCall
from cornbot.matrix import posting
from cornbot.matrix.client import Client
from cornbot.matrix.homeserver_rate_limit import RateEstimator
from cornbot.matrix.render import escape_markdown
from cornbot.matrix.room_state_view import Room

log = logging.getLogger(__name__)

_POLL_S = 30.0
_RETRY_S = 0.5
_CHAT_WAIT_S = 60
_PRUNE_EVERY_S = 3600
_KEEP_S = 86400
_NO_OPERATOR = (
    "This call needs an operator's approval, but no operator is in this room and none could be "
    "reached in a direct chat, so it did not run. An operator must join the room."
)


class _DirectChat(NamedTuple):
    only_invited: bool
    """True if the operator has not joined yet. As the first field, it sorts joined chats first."""
    operator: UserId
    room: RoomId


class RequestPoster:
    """Posts a request for each waiting call, in its room or in a direct chat with an operator.

    The run that made the call may be in another process. The two share only the database.
    """

    def __init__(
        self,
        settings: LiveSettings,
        db: Database,
        clock: Clock,
        client: Client,
        budget: RateEstimator,
    ) -> None:
        self._budget = budget
        self._settings, self._db, self._clock, self._client = settings, db, clock, client
        self._next_try: dict[bool, float] = {}
        """The earliest time to create another direct chat. The key is whether it is encrypted."""

    async def run(self) -> None:
        prune_at = self._clock.monotonic() + _POLL_S
        with self._db.signals.listen(tool_call_queries.TOPIC, pending_uploads.TOPIC) as changed:
            while True:
                changed.clear()
                pause = _POLL_S
                if await self._db.read(_has_work):
                    for call in await self._db.write(self._update_requests):
                        pause = pause if await self._ask_in_direct_chat(call) else _RETRY_S
                if self._clock.monotonic() >= prune_at:
                    await self._db.write(lambda tx: tool_call_queries.prune(tx, tx.now - _KEEP_S))
                    prune_at = self._clock.monotonic() + _PRUNE_EVERY_S
                await self._clock.wait(changed, pause)

    def _update_requests(self, tx: Tx) -> list[StoredCall]:
        """Post and close requests. Return the calls whose room has no operator to ask."""
        elsewhere = []
        for call in tool_call_queries.awaiting_approval(tx):
            session = sessions.find(tx, call.session_key)
            if session is None or session.room_id is None:
                continue  # asked over HTTP
            if not _answer_is_pending(tx, call) or runs.find(tx, call.run_id) is None:
                # After an edit of the question, the answer is still pending but its run is gone.
                tool_approval.refuse(tx, call, tool_approval.WITHDRAWN)
            elif pending_uploads.outcome(tx, call.id):
                # The upload of the call's arguments failed, so no operator could read them.
                tool_approval.refuse(tx, call, tool_approval.NOT_SHOWN)
            elif call.asked_in is None:
                access, members = self._settings.current.access, Room(tx, session.room_id).members
                joined = (user for user in members(["join"]) if user != self._bot)
                if operators := [user for user in joined if is_operator(access, user)]:
                    request_message.ask(tx, call, session, operators)
                else:
                    elsewhere.append(call)
        for call in tool_call_queries.decided_but_shown_open(tx):
            # Under a rate limit, the edit waits until the answer has been sent.
            if self._budget.allows_draft(opening=False) or not _answer_is_pending(tx, call):
                request_message.close(tx, call)
        return elsewhere

    @property
    def _bot(self) -> UserId:
        return self._client.user_id

    async def _ask_in_direct_chat(self, call: StoredCall) -> bool:
        """Ask an operator in a direct chat, or deny the call.

        Returns False if the chat does not exist yet, and the caller should try again later.
        """
        encrypted = await self._db.read(partial(_is_from_encrypted_room, call=call))
        chat = await self._db.read(partial(self._find_chat, encrypted=encrypted))
        # Wait until the new chat has arrived through sync. Before that, the room's encryption keys
        # would not be shared with the operator.
        if chat is None and await self._open_chat(encrypted):
            return False

        def ask(tx: Tx) -> None:
            current = tool_call_queries.get(tx, call.id)
            if current is None or current.state != CallState.ASKING:
                return
            origin = sessions.get(tx, call.session_key)
            if chat is None:
                tool_approval.refuse(tx, call, _NO_OPERATOR)
                posting.notify(tx, origin, f"{call.id}.away", _NO_OPERATOR)
                return
            request_message.ask(tx, call, sessions.main_session(tx, chat.room), [chat.operator])
            operator = Room(tx, chat.room).display_name(chat.operator)
            text = f"I have asked {operator} to approve {call.tool}, in a direct chat."
            posting.notify(tx, origin, f"{call.id}.away", escape_markdown(text))

        await self._db.write(ask)
        return True

    def _find_chat(self, tx: Tx, encrypted: bool) -> _DirectChat | None:
        """Return a direct chat with an operator, which must be encrypted if the call's room is."""
        access = self._settings.current.access
        found = []
        for room in (Room(tx, room_id) for room_id in rooms.joined(tx)):
            people = room.people(self._bot, 2)
            if len(people) != 1 or not is_operator(access, people[0]) or room.state("m.room.name"):
                continue
            if (room.encrypted or not encrypted) and not room.state("m.room.tombstone"):
                found.append(_DirectChat(room.membership(people[0]) != "join", people[0], room.id))
        return min(found, default=None)

    async def _open_chat(self, encrypted: bool) -> bool:
        """Invite the first operator to a new chat. Return False if that cannot be done."""
        if self._clock.monotonic() < self._next_try.get(encrypted, 0):
            return True
        listed = self._settings.current.access.operators
        operators = [user for user in listed if not user.startswith("@*:") and user != self._bot]
        if not operators:
            return False
        body: Json = {"preset": "private_chat", "is_direct": True, "invite": operators[:1]}
        if encrypted:
            content = {"algorithm": "m.megolm.v1.aes-sha2"}
            body["initial_state"] = [{"type": "m.room.encryption", "content": content}]
        try:
            await self._client.request("POST", "createRoom", body=body)
        except MatrixError as error:
            log.warning("Cannot open a direct chat with an operator: %s", error)
            if not error.transient:
                return False
        self._next_try[encrypted] = self._clock.monotonic() + _CHAT_WAIT_S
        return True


def _answer_is_pending(tx: Tx, call: StoredCall) -> bool:
    pending = replies.get_pending(tx, call.session_key)
    return pending is not None and pending.id == call.message_id


def _is_from_encrypted_room(tx: Tx, call: StoredCall) -> bool:
    room = sessions.get(tx, call.session_key).room_id
    return room is not None and Room(tx, room).encrypted


def _has_work(tx: Tx) -> bool:
    return bool(
        tool_call_queries.awaiting_approval(tx) or tool_call_queries.decided_but_shown_open(tx)
    )
