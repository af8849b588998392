"""Uploads the files that tools post, and sends them to their threads."""

import asyncio
import io
import logging
import mimetypes

from cornbot.core.clock import Clock, backoff
from cornbot.core.errors import MatrixError
from cornbot.core.ids import Json
from cornbot.core.session import session_key
from cornbot.db import outbox, pending_uploads, sessions
from cornbot.db.database import Database, Tx
from cornbot.db.keyed_worker import KeyedWorker
from cornbot.db.pending_uploads import PendingUpload
from cornbot.matrix import media, posting
from cornbot.matrix.client import Client
from cornbot.matrix.event_metadata import EventMetadata
from cornbot.matrix.rooms import Room

log = logging.getLogger(__name__)

_TRIES = 6
_PICTURES = ("PNG", "JPEG", "GIF", "WEBP")


class FileUploader:
    def __init__(self, db: Database, clock: Clock, client: Client) -> None:
        self._db, self._clock, self._client = db, clock, client

    async def run(self) -> None:
        # One lane for each room, so that an upload that keeps failing delays no other room's.
        await KeyedWorker(
            self._db, self._clock, pending_uploads.TOPIC, _next_posts, self._deliver
        ).run()

    async def _deliver(self, post: PendingUpload) -> None:
        content = await asyncio.to_thread(_describe, post)
        try:
            content |= await self._upload(post, content["info"]["mimetype"])
        except MatrixError as error:
            log.warning("A file could not be uploaded: %s", error)
            reason = f"The homeserver did not take {post.name}: {error}"
            await self._db.write(lambda tx: pending_uploads.finish(tx, post.id, reason))
            return

        def send(tx: Tx) -> None:
            if pending_uploads.finish(tx, post.id):
                session = sessions.get(tx, session_key(post.room_id, post.thread_root))
                outbox.enqueue(
                    tx, posting.compose(session, f"{post.id}.file", content, EventMetadata())
                )

        await self._db.write(send)

    async def _upload(self, post: PendingUpload, media_type: str) -> Json:
        delays, tries = backoff(1), 0
        while True:
            encrypted = await self._db.read(lambda tx: Room(tx, post.room_id).encrypted)
            try:
                return await media.upload(self._client, post.data, media_type, post.name, encrypted)
            except MatrixError as error:
                tries += 1
                if not error.passing or tries == _TRIES:
                    raise
                await self._clock.sleep(min(error.retry_after or next(delays), 60))


def _next_posts(tx: Tx, busy: frozenset[str]) -> dict[str, PendingUpload]:
    free = (room for room in pending_uploads.waiting_rooms(tx) if room not in busy)
    return {room: post for room in free if (post := pending_uploads.oldest(tx, room))}


def _describe(post: PendingUpload) -> Json:
    media_type, packing = mimetypes.guess_type(f"/{post.name}")
    media_type = media_type if media_type and not packing else "application/octet-stream"
    kind = media_type.partition("/")[0]
    picture = _picture(post.data) if kind == "image" else None
    # A body that differs from the file's name would be shown as a caption.
    name = post.name.replace("@room", "@\u2060room")
    return {
        "m.mentions": {},
        "msgtype": f"m.{kind}" if picture or kind in ("audio", "video") else "m.file",
        "body": name,
        "filename": name,
        "info": {"mimetype": media_type, "size": len(post.data), **(picture or {})},
    }


def _picture(data: bytes) -> Json | None:
    """Reads the header alone. With the size known, a client's timeline does not jump."""
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data), formats=_PICTURES) as image:
            return {"w": image.width, "h": image.height, "mimetype": image.get_format_mimetype()}
    except Exception:
        return None
