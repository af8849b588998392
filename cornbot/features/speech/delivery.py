"""Turn finished answers into voice messages, and post each once.

A speech request is stored in the transaction that ends the run. Later, one transaction counts the
cost of the audio and queues its upload, under an id derived from the answer. So if that upload
exists after a crash, the answer is not synthesised or counted again.
"""

import asyncio
from functools import partial

from cornbot.config.access import may_use
from cornbot.config.live_settings import LiveSettings
from cornbot.core.clock import Clock
from cornbot.core.errors import Refused, unexpected_error_notice
from cornbot.core.ids import Json, derived_id
from cornbot.db import pending_uploads, sessions, transcript, usage
from cornbot.db.interface import Database, Tx
from cornbot.db.keyed_worker import KeyedWorker
from cornbot.db.pending_uploads import PendingUpload
from cornbot.features.speech import queries
from cornbot.features.speech.ogg_metadata import Recording
from cornbot.features.speech.queries import SpeechRequest
from cornbot.features.speech.spoken_text import MAX_CHARS, shorten, to_spoken_text
from cornbot.features.speech.synthesis import Synthesizer
from cornbot.matrix import posting
from cornbot.matrix.render import escape_markdown
from cornbot.media.openai_media_client import ServiceError
from cornbot.runtime.budgets import check_budgets
from cornbot.sessions import preferences


class VoiceMessageSender:
    """Works through the speech requests, in order within each room."""

    def __init__(self, settings: LiveSettings, db: Database, clock: Clock) -> None:
        self._settings = settings
        self._db = db
        self._clock = clock
        self._synthesizer = Synthesizer()

    async def run(self) -> None:
        await KeyedWorker(
            self._db, self._clock, queries.TOPIC, queries.next_requests, self.send, give_up=_give_up
        ).run()

    async def send(self, request: SpeechRequest) -> None:
        """Post the voice message, or a notice that says why not, and remove the request."""
        upload_id = derived_id("speech", request.message_id)
        try:
            if not await self._db.read(lambda tx: pending_uploads.exists(tx, upload_id)):
                await self._record(request, upload_id)
            failure = await pending_uploads.wait_for_failure(self._db, self._clock, upload_id)
        except (Refused, ServiceError) as error:
            failure = str(error)
        await self._db.write(partial(_finish, request, failure))

    async def _record(self, request: SpeechRequest, upload_id: str) -> None:
        settings, user, room = self._settings.current, request.user_id, request.room_id
        key, answer_id = request.session_key, request.message_id
        answer = await self._db.read(lambda tx: transcript.find(tx, key, answer_id))
        # The settings may have been reloaded since the answer was given.
        if not answer or not settings.speech or not may_use(settings.speech, user, room):
            return
        whole = await asyncio.to_thread(to_spoken_text, answer.text)
        if not (text := shorten(whole)):
            return
        await self._db.read(lambda tx: check_budgets(tx, settings, user, room))
        session = await self._db.read(lambda tx: sessions.get(tx, key))
        persona_voice = await self._db.read(
            lambda tx: preferences.persona_voice(tx, settings, session, user)
        )
        voice = persona_voice or settings.speech.voice
        recording = await self._synthesizer.speak(
            settings.speech, text, voice, settings.limits.attachment_bytes
        )

        def queue_upload(tx: Tx) -> None:
            # Servers charge for speech by the character, and report no tokens.
            usage.add(tx, user, room, "[speech]", {"completion_tokens": len(text)})
            # The answer may have been erased or taken back while it was spoken.
            if not queries.is_requested(tx, answer_id) or not transcript.find(tx, key, answer_id):
                return
            upload = PendingUpload(
                *(upload_id, key, answer_id, room, session.thread_root),
                name="Voice message.ogg",
                data=recording.data,
                extra_content=_voice_content(recording),
            )
            pending_uploads.add(tx, upload)
            if text != whole:
                notice = (
                    f"I speak at most {MAX_CHARS:,} characters, so the voice message ends early."
                )
                posting.notify(tx, session, f"{upload_id}.cut", notice)

        await self._db.write(queue_upload)


def _voice_content(recording: Recording) -> Json:
    """Return the fields by which clients tell a voice message from an audio file."""
    duration = recording.duration_ms
    return {
        "msgtype": "m.audio",
        "info": {"mimetype": "audio/ogg", "size": len(recording.data), "duration": duration},
        "org.matrix.msc1767.audio": {"duration": duration, "waveform": recording.waveform},
        "org.matrix.msc3245.voice": {},
    }


def _finish(request: SpeechRequest, failure: str | None, tx: Tx) -> None:
    if queries.remove_request(tx, request.message_id) and failure:
        notice = escape_markdown(f"I could not speak that answer. {failure}")
        txn_id = derived_id("speech-failed", request.message_id)
        posting.notify(tx, sessions.get(tx, request.session_key), txn_id, notice)


def _give_up(tx: Tx, room: str, error: Exception) -> None:
    if request := queries.next_requests(tx, frozenset()).get(room):
        _finish(request, unexpected_error_notice(error), tx)
