"""Upload the files that tools produce, and post them to their rooms or threads."""

import asyncio
import io
import logging
import mimetypes

from cornbot.core.clock import Clock
from cornbot.core.errors import MatrixError
from cornbot.core.ids import Json
from cornbot.core.retry import retrying
from cornbot.core.session_types import session_key
from cornbot.db import outbox, pending_uploads, sessions
from cornbot.db.interface import Database, Tx
from cornbot.db.keyed_worker import KeyedWorker
from cornbot.db.pending_uploads import PendingUpload
from cornbot.matrix import media, posting
from cornbot.matrix.client import Client
from cornbot.matrix.event_metadata import EventMetadata
from cornbot.matrix.room_state_view import Room

log = logging.getLogger(__name__)

_ATTEMPTS = 6
_PICTURES = ("PNG", "JPEG", "GIF", "WEBP")


class FileUploader:
    """Works through `db.pending_uploads`, in order within each room."""

    def __init__(self, db: Database, clock: Clock, client: Client) -> None:
        self._db, self._clock, self._client = db, clock, client

    async def run(self) -> None:
        # One lane for each room, so that an upload that keeps failing delays no other room's.
        await KeyedWorker(
            self._db, self._clock, pending_uploads.TOPIC, _next_uploads, self._deliver
        ).run()

    async def _deliver(self, upload: PendingUpload) -> None:
        content = await asyncio.to_thread(_describe, upload) | upload.extra_content
        retry = retrying(self._clock, attempts=_ATTEMPTS, first_s=1, longest_s=60)
        try:
            content |= await retry(self._upload, upload, content["info"]["mimetype"])
        except MatrixError as error:
            log.warning("A file could not be uploaded: %s", error)
            reason = f"I could not upload {upload.name}: {error}"
            await self._db.write(lambda tx: pending_uploads.finish(tx, upload.id, reason))
            return

        def send(tx: Tx) -> None:
            if pending_uploads.finish(tx, upload.id):
                session = sessions.get(tx, session_key(upload.room_id, upload.thread_root))
                command = upload.answers_event
                metadata = EventMetadata("notice", (command,)) if command else EventMetadata()
                outbox.enqueue(tx, posting.compose(session, f"{upload.id}.file", content, metadata))

        await self._db.write(send)

    async def _upload(self, upload: PendingUpload, media_type: str) -> Json:
        encrypted = await self._db.read(lambda tx: Room(tx, upload.room_id).encrypted)
        return await media.upload(self._client, upload.data, media_type, upload.name, encrypted)


def _next_uploads(tx: Tx, busy: frozenset[str]) -> dict[str, PendingUpload]:
    free = (room for room in pending_uploads.waiting_rooms(tx) if room not in busy)
    return {room: upload for room in free if (upload := pending_uploads.oldest(tx, room))}


def _describe(upload: PendingUpload) -> Json:
    media_type, compression = mimetypes.guess_type(f"/{upload.name}")
    media_type = media_type if media_type and not compression else "application/octet-stream"
    kind = media_type.partition("/")[0]
    picture = _picture(upload.data) if kind == "image" else None
    # A body that differs from the file's name would be shown as a caption.
    name = upload.name.replace("@room", "@\u2060room")
    return {
        "m.mentions": {},
        "msgtype": f"m.{kind}" if picture or kind in ("audio", "video") else "m.file",
        "body": name,
        "filename": name,
        "info": {"mimetype": media_type, "size": len(upload.data), **(picture or {})},
    }


def _picture(data: bytes) -> Json | None:
    """Return a picture's size and type from its header, so that clients can reserve its space."""
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data), formats=_PICTURES) as image:
            return {"w": image.width, "h": image.height, "mimetype": image.get_format_mimetype()}
    except Exception:
        return None
