"""Download an attachment, and turn it into the message that the model is given."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial

from cornbot.chat.attachment_label_parsing import CUT, UNREAD, corrected
from cornbot.config.access import may_use
from cornbot.config.live_settings import LiveSettings
from cornbot.core.clock import Clock
from cornbot.core.errors import MatrixError, ModelError, Refused
from cornbot.core.executor_types import Image, ReadyModel
from cornbot.core.fair_semaphore import FairSemaphore
from cornbot.core.ids import Json, UserId
from cornbot.core.retry import retrying
from cornbot.core.session_types import Entry, Session
from cornbot.core.token_estimates import start_within, text_tokens
from cornbot.db import transcript, usage
from cornbot.db.interface import Database, Tx
from cornbot.features.attachments.long_document_queries import Document
from cornbot.matrix.client import Client
from cornbot.matrix.media import download
from cornbot.matrix.render import code_block, escape_markdown
from cornbot.media import decoding
from cornbot.media.errors import UnreadableError
from cornbot.media.file_types import FileType, detect_file_type
from cornbot.media.text_files import encoding_name, read_text
from cornbot.media.transcription import Transcriber
from cornbot.runtime.allowed_models import allowed_models
from cornbot.runtime.shared_model_state import Models
from cornbot.sessions import preferences

VOICE_LABEL = "(voice message, transcribed) "
"""How the stored text of a voice message begins."""

# A file is held in memory from its download until it has been decoded.
_MAX_OPEN_FILES = 8
_MAX_OPEN_FILES_PER_ROOM = 2
_DOWNLOAD_SECONDS = 180
# A download is retried for about a minute. That outlasts a restart of the server that the file
# comes from, and still ends if that server is gone for good.
_DOWNLOAD_ATTEMPTS = 16
_LONGEST_RETRY_S = 5
_DEFAULT_CONTEXT_TOKENS = 4096
_MAX_NAME_CHARS = 120
# The history keeps eight pictures, and counts each as this many tokens.
_MAX_PAGE_PICTURES = 8
_TOKENS_PER_PICTURE = 1600


@dataclass(frozen=True, slots=True)
class ReadResult:
    """The outcome of reading one attachment."""

    entry: Entry
    """The message with the attachment's content, or with the reason that it could not be read."""
    notice: str = ""
    """Markdown for the sender, if there is something to tell them."""
    has_question: bool = True
    """False if the attachment could not be read and has no caption, so nothing is to answer."""
    document: Document | None = None
    """The whole text, if `entry` holds only its start."""


@dataclass(frozen=True, slots=True)
class _Request:
    """An attachment to read, with the model's token budget and capabilities."""

    session: Session
    asker: UserId
    entry: Entry
    content: Json
    name: str
    tokens: int
    has_vision: bool
    has_tools: bool

    @property
    def room(self) -> str:
        return self.session.room_id or ""


@dataclass(frozen=True, slots=True)
class _Content:
    """What was found in an attachment."""

    file_type: FileType
    text: str = ""
    images: tuple[Image, ...] = ()
    remarks: tuple[str, ...] = ()
    """Sentences for the sender, in plain text."""


class AttachmentReader:
    """Reads attachments for all rooms. Downloads and decoding are shared fairly between rooms."""

    def __init__(
        self,
        settings: LiveSettings,
        db: Database,
        clock: Clock,
        models: Models,
        client: Client,
        decoders: decoding.DecodingBudget,
    ) -> None:
        self._settings = settings
        self._db = db
        self._clock = clock
        self._models = models
        self._client = client
        self._transcriber = Transcriber()
        self._open_files = FairSemaphore(_MAX_OPEN_FILES, _MAX_OPEN_FILES_PER_ROOM)
        self._decoders = decoders
        self._ocr = FairSemaphore(1, per_owner=1)

    async def read(
        self, session: Session, asker: UserId, entry: Entry, content: Json, *, among: int
    ) -> ReadResult:
        """Read the attachment in `content`, the Matrix event behind `entry`.

        `among` is the number of attachments in the turn, which share half of the model's context.
        """
        if repeated := await self._db.read(partial(_transcribed_before, session, entry)):
            return ReadResult(repeated)
        label = UNREAD.match(entry.text)
        name = " ".join(label[1].split())[:_MAX_NAME_CHARS] if label else "the attachment"
        caption = entry.text[label.end() :] if label else entry.text
        model = await self._find_model(session, asker)
        context = model.context_tokens - model.output_tokens if model else _DEFAULT_CONTEXT_TOKENS
        # The other half is for the prompt, the tools and the questions that follow.
        tokens = max(context // 2 // among - text_tokens(caption), 50)
        has_vision = model is None or model.model.vision is not False
        has_tools = model is None or model.takes_tools
        request = _Request(session, asker, entry, content, name, tokens, has_vision, has_tools)
        try:
            found = await self._extract(request)
        except UnreadableError as error:
            text = f"(The attachment {name} could not be read. {error})\n{caption}".strip()
            notice = escape_markdown(f"I could not read {name}. {error}")
            return ReadResult(replace(entry, text=text), notice, has_question=bool(caption))
        return _to_result(request, found, caption)

    async def _find_model(self, session: Session, asker: UserId) -> ReadyModel | None:
        settings = self._settings.current
        label = await self._db.read(
            lambda tx: preferences.model_label(tx, settings, session, asker)
        )
        try:
            return await self._models.ready(label)
        except ModelError:
            # The turn will try again, fall back, or say what is wrong.
            return None

    async def _extract(self, request: _Request) -> _Content:
        msgtype = request.content.get("msgtype")
        if msgtype == "m.video":
            raise UnreadableError("I cannot watch a video. Send a picture from it.")
        async with self._open_files.hold(request.room):
            data = await self._download(request.content)
            file_type = FileType.AUDIO if msgtype == "m.audio" else detect_file_type(data)
            if file_type is FileType.IMAGE:
                return await self._read_image(request, data)
            if file_type is FileType.PDF:
                return await self._read_pdf(request, data)
            if file_type is not FileType.AUDIO:
                if msgtype == "m.image" and b"<svg" not in data[:2048]:
                    raise UnreadableError(
                        "The picture is damaged, or of a kind that I do not know."
                    )
                return await self._read_document(request, data, file_type)
        return await self._transcribe(request, data)

    async def _read_image(self, request: _Request, data: bytes) -> _Content:
        if not request.has_vision:
            raise UnreadableError(
                "This model cannot see pictures. Pick another with !model, and send it again."
            )
        image = await self._decoders.run(request.room, partial(decoding.read_image, data))
        return _Content(FileType.IMAGE, images=(image,))

    async def _read_document(self, request: _Request, data: bytes, file_type: FileType) -> _Content:
        limit, remarks = self._settings.current.limits.document_chars, []
        if file_type is FileType.DOCUMENT:
            read = partial(decoding.read_document, data, limit)
            text = await self._decoders.run(request.room, read)
        else:
            decoded = await asyncio.to_thread(read_text, data, limit)
            text = decoded.text
            if decoded.is_guess:
                encoding = encoding_name(decoded.encoding)
                remarks.append(
                    f"I guessed that {request.name} is encoded as {encoding}."
                    " If I get its letters wrong, save it as UTF-8 and send it again."
                )
        if len(text) > limit:
            remarks.append(
                f"I stopped reading {request.name} after {limit:,} characters "
                "(limits.document_chars)."
            )
        return _Content(file_type, text[:limit], remarks=tuple(remarks))

    async def _read_pdf(self, request: _Request, data: bytes) -> _Content:
        """Read the text of a PDF, and its scanned pages as pictures or by OCR."""
        limits = self._settings.current.limits
        read = partial(decoding.read_pdf_pages, data, limits.document_chars)
        pdf = await self._decoders.run(request.room, read)
        scans = pdf.scans[: limits.scan_pages]
        # Reserve up to half of the tokens for the text. The pages' pictures get the rest.
        spare = request.tokens - min(text_tokens(pdf.text), request.tokens // 2)
        max_pictures = min(max(spare // _TOKENS_PER_PICTURE, 1), _MAX_PAGE_PICTURES)
        images: tuple[Image, ...] = ()
        scanned: dict[int, str] = {}
        # A model sees a page better than OCR reads it, but OCR can take more pages.
        if scans and request.has_vision and (len(scans) <= max_pictures or not decoding.has_ocr()):
            scans = scans[:max_pictures]
            render = partial(decoding.render_pages, data, scans)
            images = await self._decoders.run(request.room, render)
            scanned = {page: f"[Shown in picture {n}.]" for n, page in enumerate(scans, 1)}
        elif scans and decoding.has_ocr():
            async with self._ocr.hold(request.room):
                scanned = await decoding.recognize_pages(data, scans)
        pages = [scanned.get(index) or text for index, text in enumerate(pdf.pages)]
        if not any(pages):
            raise UnreadableError(
                _needs_vision_or_ocr("It is a scan")
                if scans and not scanned
                else "I found no text in the PDF. Send its pages as pictures."
            )
        remarks = []
        if scans and not scanned:
            remarks.append(_needs_vision_or_ocr(f"Part of {request.name} is a scan"))
        elif len(scanned) < len(pdf.scans):
            remarks.append(
                f"I read only {len(scanned)} of the {len(pdf.scans)} scanned pages in "
                f"{request.name}. Send the others in a file of their own."
            )
        text = replace(pdf, pages=pages).text
        if len(pages) < pdf.page_count or len(text) > limits.document_chars:
            remarks.append(
                f"{request.name} is very long, so I stopped reading at page {len(pages):,} of "
                f"{pdf.page_count:,}."
            )
        return _Content(FileType.PDF, text[: limits.document_chars], images, tuple(remarks))

    async def _transcribe(self, request: _Request, data: bytes) -> _Content:
        settings, session, asker = self._settings.current, request.session, request.asker
        if settings.voice is None:
            raise UnreadableError(
                "I am not set up to listen. An operator can add [voice] to my settings."
            )
        if not may_use(settings.voice, request.entry.sender, session.room_id):
            raise UnreadableError(
                "I may not listen to your recordings in this room (voice.users, voice.rooms)."
            )

        def require_a_model(tx: Tx) -> None:
            label = preferences.model_label(tx, settings, session, asker)
            allowed_models(tx, settings, label, asker, session.room_id)

        # Transcribing may cost money, so first check that the turn will not be refused anyway.
        await self._db.read(require_a_model)
        text = " ".join((await self._transcriber.transcribe(settings.voice, data)).split())
        used = {"completion_tokens": text_tokens(text)}
        await self._db.write(lambda tx: usage.add(tx, asker, session.room_id, "[voice]", used))
        return _Content(FileType.AUDIO, text)

    async def _download(self, content: Json) -> bytes:
        limit = self._settings.current.limits.attachment_bytes
        retry = retrying(self._clock, attempts=_DOWNLOAD_ATTEMPTS, longest_s=_LONGEST_RETRY_S)
        try:
            async with asyncio.timeout(_DOWNLOAD_SECONDS):
                data: bytes = await retry(download, self._client, content, limit)
        except Refused as error:
            raise UnreadableError(str(error)) from None
        except MatrixError as error:
            raise UnreadableError(f"It could not be downloaded. {error}") from None
        except TimeoutError:
            raise UnreadableError("Its download took too long. Send it again.") from None
        if not data:
            raise UnreadableError("It is empty.")
        return data


def _transcribed_before(session: Session, entry: Entry, tx: Tx) -> Entry | None:
    """Return the transcription that an interrupted run stored, so that it is not paid for twice."""
    stored = transcript.find(tx, session.key, entry.id)
    if stored and stored.text.startswith(VOICE_LABEL):
        return replace(entry, text=corrected(stored.text, entry.text))
    return None


def _needs_vision_or_ocr(subject: str) -> str:
    return (
        f"{subject}, and this model cannot see pictures. Pick another with !model and send it "
        'again. An operator can also have me read scans: pip install ".[ocr]".'
    )


def _to_result(request: _Request, found: _Content, caption: str) -> ReadResult:
    """Fit the content into the model's context, and label it for `attachment_label_parsing`."""
    name, remarks, document = request.name, list(found.remarks), None
    tokens = max(request.tokens - _TOKENS_PER_PICTURE * len(found.images), 200)
    kept = start_within(found.text, min(tokens, request.tokens))
    is_cut = len(kept) < len(found.text)
    if is_cut:
        document = Document(name, found.text)
        advice = "Send the part that matters, or pick another with !model."
        remarks.append(
            f"{name} is too long for this model, so it gets only the first {len(kept):,} of "
            f"{len(found.text):,} characters at once. "
            + ("It can read on if it needs to." if request.has_tools else advice)
        )
    notice = escape_markdown(" ".join(remarks))
    if found.file_type is FileType.IMAGE:
        text = f"(picture: {name})"
    elif found.file_type is FileType.AUDIO:
        text = VOICE_LABEL + kept + CUT * is_cut
        notice = f"I heard: {escape_markdown(found.text)}\n\n{notice}".strip()
    else:
        rest = CUT + f" The tool read_document continues at start={len(kept)}." * request.has_tools
        text = f"(file: {name})\n{code_block(kept.rstrip() + rest * is_cut)}"
    entry = replace(request.entry, text=f"{text}\n{caption}".strip(), images=found.images)
    return ReadResult(entry, notice, document=document)
