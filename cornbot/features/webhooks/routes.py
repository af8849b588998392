"""The route that posts a program's text into a room, or has the model answer it there.

The handler only stores the message, in the outbox or the queue. From there it is delivered once,
like any other, even if the homeserver is down or the process dies.
"""

import json
import re
from functools import partial

from pydantic import BaseModel, Field

from cornbot.api.schemas import RequestBody
from cornbot.app_context import AppContext
from cornbot.config.access import room_listed
from cornbot.config.settings import Settings
from cornbot.core.errors import Refused
from cornbot.core.ids import EventId, RoomId, derived_id, new_id
from cornbot.core.session_types import Session, session_key
from cornbot.db import outbox, queue, sessions
from cornbot.db.interface import Tx
from cornbot.db.queue import ItemKind, QueuedMessage
from cornbot.features.webhooks import idempotency_keys
from cornbot.matrix import posting
from cornbot.matrix.event_metadata import EventMetadata
from cornbot.matrix.posting_permission import why_cannot_post
from cornbot.matrix.room_state_view import Room
from cornbot.route_types import ApiError, ApiRequest, Caller, Route
from cornbot.runtime.allowed_models import allowed_models
from cornbot.sessions.preferences import model_label


class NewMessage(RequestBody):
    text: str = Field(description="Markdown. It may not be blank.")
    ask: bool = Field(default=False, description="Post the model's answer to the text instead.")
    thread: str | None = Field(
        default=None,
        pattern=r"^\$[\x21-\x7e]{1,254}$",
        description="The event id of a thread's first message.",
    )

    def as_json(self) -> str:
        # pydantic's encoder refuses a lone surrogate (half an emoji), and a truncated text may end
        # in one.
        return json.dumps(self.model_dump())


class AcceptedMessage(BaseModel):
    id: str = Field(description="The same for a repeated request. It is not a Matrix event id.")
    room_id: str


def routes(app: AppContext) -> list[Route]:
    return [
        Route(
            "POST",
            "/rooms/{room}/messages",
            partial(_post_message, app),
            "Post a text into a room, or have the model answer it there",
            body=NewMessage,
            answer=AcceptedMessage,
            scope="post",
            rate_limited=True,
        )
    ]


async def _post_message(app: AppContext, call: ApiRequest) -> AcceptedMessage:
    assert call.caller
    caller, room = call.caller, RoomId(app.effective_settings.room_id(call.param("room")))
    if not room_listed(room, caller.token.rooms):
        problem = f"This token may not post there. Add the room to http.tokens.{caller.name}.rooms."
        raise ApiError(403, "forbidden", problem)
    message = await call.body(NewMessage)
    if not message.text.strip():
        raise ApiError(400, "invalid_request", "text: It is blank. Send the text to post.")
    key = call.request.headers.get("Idempotency-Key")
    if key is not None and not re.fullmatch("[ -~]{1,255}", key):
        problem = "Idempotency-Key: It must be 1 to 255 ASCII characters."
        raise ApiError(400, "invalid_request", problem)
    request_id = derived_id("hook", caller.name, key) if key else new_id("hook")
    fingerprint = derived_id("body", request_id, room, message.as_json())
    settings = app.settings.current

    def accept(tx: Tx) -> None:
        earlier = idempotency_keys.find_fingerprint(tx, request_id)
        if earlier is None:
            session = _open_session(tx, settings, room, message.thread)
            enqueue = _enqueue_question if message.ask else _enqueue_text
            enqueue(tx, settings, caller, session, request_id, message.text)
            if key:
                idempotency_keys.add(tx, request_id, fingerprint)
        elif earlier != fingerprint:
            problem = "This Idempotency-Key was used for another message. Choose a new key."
            raise ApiError(409, "idempotency_key_in_use", problem)

    # Flushed, because unlike a Matrix message this cannot be fetched again after a power cut.
    await app.db.write(accept, flush=True)
    return AcceptedMessage(id=request_id, room_id=room)


def _open_session(tx: Tx, settings: Settings, room: RoomId, thread: str | None) -> Session:
    bot = settings.matrix.user_id
    if Room(tx, room).membership(bot) != "join":
        problem = (
            "The bot is not in that room. Invite it, and name the room by its id or by an alias "
            "that the configuration lists."
        )
        raise ApiError(404, "room_not_found", problem)
    if reason := why_cannot_post(tx, room, bot):
        raise ApiError(409, "cannot_post", f"Nothing can be posted in that room: {reason}.")
    root = EventId(thread) if thread else None
    sessions.ensure(tx, session_key(room, root), room, root)
    return sessions.get(tx, session_key(room, root))


def _enqueue_text(
    tx: Tx, settings: Settings, caller: Caller, session: Session, request_id: str, text: str
) -> None:
    _check_backlog(settings, outbox.count_unsent(tx, session.key))
    # It is sent as `m.text`, because phones do not notify about an `m.notice`.
    posting.post(tx, session, request_id, text, EventMetadata(), extra={"msgtype": "m.text"})


def _enqueue_question(
    tx: Tx, settings: Settings, caller: Caller, session: Session, request_id: str, text: str
) -> None:
    _check_backlog(settings, queue.count_waiting(tx, session.key))
    try:
        label = model_label(tx, settings, session, caller.user)
        allowed_models(tx, settings, label, caller.user, session.room_id)
    except Refused as refusal:
        raise ApiError(403, "refused", str(refusal)) from None
    # The name tells the model that the text comes from a program, not from a person in the room.
    name = f"{caller.name} (a program)"
    question = QueuedMessage(
        session.key, EventId(request_id), ItemKind.QUESTION, caller.user, text, name, delayed=True
    )
    queue.add(tx, question)


def _check_backlog(settings: Settings, waiting: int) -> None:
    if waiting >= (limit := settings.limits.waiting_messages):
        problem = f"{limit} messages are waiting there (limits.waiting_messages). Try again later."
        raise ApiError(429, "too_many_waiting", problem)
