"""Carry out `!image` and `generate_image`: check access, find the original, draw, and post.

One transaction counts a picture's cost and queues the picture for upload. The upload's id is
derived from the command or the tool call. If that command or call runs again after a crash, it
finds the existing upload, so the picture is neither drawn nor counted twice.
"""

import asyncio
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from cornbot.command_types import Invocation
from cornbot.config.access import may_use
from cornbot.config.live_settings import LiveSettings
from cornbot.core.clock import Clock
from cornbot.core.errors import MatrixError, Refused
from cornbot.core.executor_types import Image, Tool, ToolCall, ToolResult
from cornbot.core.fair_semaphore import FairSemaphore
from cornbot.core.ids import EventId, MessageId, UserId, derived_id, is_matrix_event
from cornbot.core.json_access import text_at
from cornbot.core.retry import retrying
from cornbot.core.session_types import Session
from cornbot.db import pending_uploads, queue, replies, usage
from cornbot.db.interface import Database, Tx
from cornbot.db.pending_uploads import PendingUpload
from cornbot.feature import TurnContext
from cornbot.matrix.client import Client
from cornbot.matrix.events import RoomMessage
from cornbot.matrix.history_reader import HistoryReader
from cornbot.matrix.media import download
from cornbot.media.decoding import DecodingBudget, read_image
from cornbot.media.errors import UnreadableError
from cornbot.media.openai_media_client import ServiceError
from cornbot.runtime.budgets import check_budgets

_MAX_PROMPT_CHARS = 4000
_MAX_PICTURES_PER_ANSWER = 4
_MAX_AT_ONCE = 4
_DOWNLOAD_ATTEMPTS = 4
_TOOL_DESCRIPTION = (
    "Draw a picture and post it in the chat. If the user's message holds a picture or replies to "
    "one, that picture is edited instead, so describe the change."
)
_TOOL_SCHEMA = {
    "type": "object",
    "properties": {
        "prompt": {"type": "string", "description": "What to draw, or what to change"},
        "new_picture": {"type": "boolean", "description": "True to ignore the user's picture"},
    },
    "required": ["prompt"],
}


@dataclass(frozen=True, slots=True)
class _Request:
    """One picture to draw."""

    upload_id: str
    session: Session
    user: UserId
    prompt: str
    message_id: MessageId
    """The answer or the command that the picture belongs to."""
    source: EventId | None
    """An event whose picture is edited, if it has one."""
    is_wanted: Callable[[Tx], bool]
    """Returns False if the command or answer that asked for the picture was stopped or removed."""
    command: EventId | None = None


class Drawing:
    """Draws for all rooms, one picture at a time for each person."""

    def __init__(
        self,
        settings: LiveSettings,
        db: Database,
        clock: Clock,
        client: Client,
        history: HistoryReader,
        decoders: DecodingBudget,
    ) -> None:
        self._settings = settings
        self._db = db
        self._clock = clock
        self._client = client
        self._history = history
        # Allow one picture at a time for each person, so that nobody can exceed a budget by asking
        # in many threads at once.
        self._limit = FairSemaphore(_MAX_AT_ONCE, per_owner=1)
        self._decoders = decoders

    async def run_command(self, call: Invocation) -> None:
        """Run `!image`. The picture is its only answer."""
        event = call.event_id
        # After a backup was restored, the room may show the picture already.
        if not call.item.answered_inputs:
            request = _Request(
                *(derived_id("image", event), call.session, call.sender, call.argument),
                message_id=MessageId(event),
                source=call.reply_to,
                is_wanted=lambda tx: queue.find(tx, event) is not None,
                command=event,
            )
            await self._draw_and_post(request)
        await call.finish("")

    def tool(self, turn: TurnContext, user: UserId) -> Tool:
        upload_ids: set[str] = set()

        def is_wanted(tx: Tx) -> bool:
            reply = replies.get_pending(tx, turn.session.key)
            return reply is not None and reply.id == turn.message_id and not reply.stopped

        async def run(call: ToolCall) -> ToolResult:
            prompt = call.arguments.get("prompt")
            if not isinstance(prompt, str) or not prompt.strip():
                return ToolResult("`prompt` must describe the picture.", is_error=True)
            upload_id = derived_id("image", turn.message_id, call.id)
            if len(upload_ids | {upload_id}) > _MAX_PICTURES_PER_ANSWER:
                limit = f"One answer may have at most {_MAX_PICTURES_PER_ANSWER} pictures."
                return ToolResult(limit, is_error=True)
            upload_ids.add(upload_id)
            is_new = str(call.arguments.get("new_picture")).lower() == "true"
            try:
                source = None if is_new else await self._picture_asked_about(turn.session)
                await self._draw_and_post(
                    _Request(
                        upload_id, turn.session, user, prompt, turn.message_id, source, is_wanted
                    )
                )
            except (Refused, ServiceError) as error:
                return ToolResult(f"No picture was posted. {error}", is_error=True)
            return ToolResult("The picture is in the chat. Do not link to it.")

        return Tool(
            "generate_image", _TOOL_DESCRIPTION, _TOOL_SCHEMA, run, essential=False, priority=15
        )

    async def _picture_asked_about(self, session: Session) -> EventId | None:
        """Return the newest question if it holds a picture, or else the event it replies to."""
        reply = await self._db.read(lambda tx: replies.get_pending(tx, session.key))
        # A scheduled prompt has no event.
        if not reply or not is_matrix_event(reply.inputs[-1]):
            return None
        question = await self._fetch_message(session, reply.inputs[-1])
        if question is None:
            return None
        return question.id if _holds_picture(question) else question.reply_to

    async def _draw_and_post(self, request: _Request) -> None:
        """Return once the picture is uploaded. Raises Refused or ServiceError."""
        upload_id = request.upload_id
        if not await self._db.read(lambda tx: pending_uploads.exists(tx, upload_id)):
            async with self._limit.hold(request.user):
                await self._draw(request)
        if failure := await pending_uploads.wait_for_failure(self._db, self._clock, upload_id):
            raise ServiceError(failure)

    async def _draw(self, request: _Request) -> None:
        settings, session, user = self._settings.current, request.session, request.user
        room = session.room_id
        assert room
        if settings.images is None:
            raise Refused("I am not set up to draw. An operator can add [images] to my settings.")
        if not may_use(settings.images, user, room):
            raise Refused("I may not draw for you in this room (images.users, images.rooms).")
        if not request.prompt:
            raise Refused("Say what to draw, such as: !image a fox in the snow")
        if len(request.prompt) > _MAX_PROMPT_CHARS:
            raise Refused(f"Describe the picture in at most {_MAX_PROMPT_CHARS:,} characters.")
        await self._db.read(lambda tx: check_budgets(tx, settings, user, room))
        original = await self._load_picture(session, request.source) if request.source else None
        # Import in a thread, because this module loads OpenAI's library, which takes most of a
        # second.
        await asyncio.to_thread(importlib.import_module, "cornbot.features.images.image_api_client")
        from cornbot.features.images.image_api_client import request_picture

        max_bytes = settings.limits.attachment_bytes
        picture = await request_picture(settings.images, request.prompt, original, max_bytes)
        upload = PendingUpload(
            *(request.upload_id, session.key, request.message_id, room, session.thread_root),
            name=f"picture.{picture.extension}",
            data=picture.data,
            answers_event=request.command,
        )

        def queue_upload(tx: Tx) -> None:
            usage.add(tx, user, room, "[images]", picture.usage)
            if request.is_wanted(tx):
                pending_uploads.add(tx, upload)

        await self._db.write(queue_upload)

    async def _load_picture(self, session: Session, event: EventId) -> Image | None:
        """Return the picture in an event, without its metadata, or None if it holds none."""
        message = await self._fetch_message(session, event)
        if message is None or not _holds_picture(message):
            return None
        limit = self._settings.current.limits.attachment_bytes
        retry = retrying(self._clock, attempts=_DOWNLOAD_ATTEMPTS)
        try:
            data: bytes = await retry(download, self._client, message.content, limit)
            return await self._decoders.run(message.room, partial(read_image, data))
        except (MatrixError, Refused, UnreadableError) as error:
            raise Refused(f"I could not open the picture to edit. {error}") from None

    async def _fetch_message(self, session: Session, event: EventId) -> RoomMessage | None:
        assert session.room_id
        try:
            message = await self._history.event(session.room_id, event)
        except MatrixError as error:
            raise Refused(f"I could not look for a picture to edit. {error}") from None
        return message if isinstance(message, RoomMessage) else None


def _holds_picture(message: RoomMessage) -> bool:
    sent_as_file = text_at(message.content, "info", "mimetype").startswith("image/")
    return message.msgtype == "m.image" or (message.msgtype == "m.file" and sent_as_file)
