"""From an attachment's event to the message that a model gets."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from cornbot.chat.attachment_labels import CUT, UNREAD
from cornbot.config.access import may_use
from cornbot.config.live import LiveSettings
from cornbot.core.clock import Clock, backoff
from cornbot.core.errors import MatrixError, ModelError, Refused
from cornbot.core.fair_limit import FairLimit
from cornbot.core.ids import Json, UserId
from cornbot.core.session import Entry, Session
from cornbot.core.tokens import MOST_CHARS_PER_TOKEN, text_tokens
from cornbot.core.turn import Image, ReadyModel
from cornbot.db.database import Database, Tx
from cornbot.matrix.client import Client
from cornbot.matrix.media import download
from cornbot.matrix.render import code_block, escape_markdown
from cornbot.media.decoding import DecodingBudget, read_image, read_pdf
from cornbot.media.errors import UnreadableError
from cornbot.media.file_types import FileType, detect_file_type
from cornbot.media.text import read_text
from cornbot.media.transcription import Transcriber
from cornbot.runtime.models import Models, allowed_models
from cornbot.sessions import preferences

# A file is held in memory from its download until it has been decoded.
_AT_ONCE = 8
_AT_ONCE_PER_ROOM = 2
_DOWNLOAD_S = 180
_RETRIES = 6
_UNKNOWN_CONTEXT = 4096


@dataclass(frozen=True, slots=True)
class Reading:
    entry: Entry
    notice: str = ""
    """In Markdown, for the sender."""
    has_question: bool = True
    """False where nothing could be read, and nothing was written beside it."""


class AttachmentReader:
    def __init__(
        self, settings: LiveSettings, db: Database, clock: Clock, models: Models, client: Client
    ) -> None:
        self._settings = settings
        self._db = db
        self._clock = clock
        self._models = models
        self._client = client
        self._transcriber = Transcriber()
        self._places = FairLimit(_AT_ONCE, _AT_ONCE_PER_ROOM)
        self._decoding = DecodingBudget()

    async def read(
        self, session: Session, asker: UserId, entry: Entry, content: Json, *, among: int
    ) -> Reading:
        """`among` attachments share the room that the model has for them."""
        label = UNREAD.match(entry.text)
        name = " ".join(label[1].split())[:120] if label else "the attachment"
        caption = entry.text[label.end() :] if label else entry.text
        model = await self._model(session, asker)
        room = model.context_tokens - model.output_tokens if model else _UNKNOWN_CONTEXT
        # The other half is for the prompt, the tools and the questions that follow.
        tokens = max(room // 2 // among - text_tokens(caption), 50)
        sees = model is None or model.model.vision is not False
        try:
            kind, found = await self._open(session, asker, entry, content, tokens, sees=sees)
        except UnreadableError as error:
            text = f"(The attachment {name} could not be read. {error})\n{caption}".strip()
            notice = f"I could not read {escape_markdown(name)}. {escape_markdown(str(error))}"
            return Reading(replace(entry, text=text), notice, has_question=bool(caption))
        if isinstance(found, Image):
            text = f"(picture: {name})\n{caption}".strip()
            return Reading(replace(entry, text=text, images=(found,)))
        kept, notice = _fit(found, tokens), ""
        if len(kept) < len(found):
            notice = (
                f"{escape_markdown(name)} is too long for this model, so it gets only the first "
                f"{len(kept):,} characters. Send the part that matters, or try another /model."
            )
            kept += CUT
        if kind is FileType.AUDIO:
            text = f"(voice message, transcribed) {kept}"
        else:
            text = f"(file: {name})\n{code_block(kept.rstrip())}"
        return Reading(replace(entry, text=f"{text}\n{caption}".strip()), notice)

    async def _model(self, session: Session, asker: UserId) -> ReadyModel | None:
        settings = self._settings.current
        label = await self._db.read(
            lambda tx: preferences.model_label(tx, settings, session, asker)
        )
        try:
            return await self._models.ready(label)
        except ModelError:
            # The turn will try again, fall back, or say what is wrong.
            return None

    async def _open(
        self,
        session: Session,
        asker: UserId,
        entry: Entry,
        content: Json,
        tokens: int,
        *,
        sees: bool,
    ) -> tuple[FileType, str | Image]:
        msgtype, limit = content.get("msgtype"), int(tokens * MOST_CHARS_PER_TOKEN)
        if msgtype == "m.video":
            raise UnreadableError("I cannot watch a video. Send a picture from it.")
        room = session.room_id or ""
        async with self._places.hold(room):
            data = await self._download(content)
            kind = FileType.AUDIO if msgtype == "m.audio" else detect_file_type(data)
            if kind is FileType.IMAGE:
                if not sees:
                    raise UnreadableError(
                        "This model cannot see pictures. Pick another /model, and send it again."
                    )
                return kind, await self._decoding.run(room, partial(read_image, data))
            if kind is FileType.PDF:
                return kind, await self._decoding.run(room, partial(read_pdf, data, limit))
            if kind is FileType.OTHER:
                if msgtype == "m.image" and b"<svg" not in data[:2048]:
                    raise UnreadableError(
                        "The picture is damaged, or of a kind that I do not know."
                    )
                return kind, (await asyncio.to_thread(read_text, data, limit)).text
        voice = self._settings.current.voice
        if voice is None:
            raise UnreadableError(
                "Speech is not set up. An operator can add [voice] to my settings."
            )
        if not may_use(voice, entry.sender, session.room_id):
            raise UnreadableError(
                "Speech is not open to you in this room (voice.users, voice.rooms)."
            )
        # Transcribing may cost money, so a turn that will be refused is refused here.
        await self._db.read(partial(self._require_a_model, session, asker))
        return kind, " ".join((await self._transcriber.transcribe(voice, data)).split())

    def _require_a_model(self, session: Session, asker: UserId, tx: Tx) -> None:
        settings = self._settings.current
        label = preferences.model_label(tx, settings, session, asker)
        allowed_models(tx, settings, label, asker, session.room_id)

    async def _download(self, content: Json) -> bytes:
        try:
            async with asyncio.timeout(_DOWNLOAD_S):
                data = await self._fetch(content)
        except (Refused, MatrixError) as error:
            cause = "It could not be downloaded. " * isinstance(error, MatrixError)
            raise UnreadableError(f"{cause}{error}") from None
        except TimeoutError:
            raise UnreadableError("Its download took too long. Send it again.") from None
        if not data:
            raise UnreadableError("It is empty.")
        return data

    async def _fetch(self, content: Json) -> bytes:
        """Waits out a hiccup, but not long: a file's own server may be gone for good."""
        limit = self._settings.current.limits.attachment_bytes
        for delay in islice(backoff(), _RETRIES):
            try:
                return await download(self._client, content, limit)
            except MatrixError as error:
                if not error.passing:
                    raise
                await self._clock.sleep(error.retry_after or delay)
        return await download(self._client, content, limit)


def _fit(text: str, tokens: int) -> str:
    while (size := text_tokens(text)) > tokens:
        text = text[: int(len(text) * 0.98 * tokens / size)]
    return text
