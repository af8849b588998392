"""Connect spoken answers to the core."""

import asyncio
from collections.abc import Sequence

from cornbot.app_context import AppContext
from cornbot.command_types import Command
from cornbot.config.access import may_use
from cornbot.core.ids import MessageId
from cornbot.core.run_types import Run, RunStatus
from cornbot.core.session_types import Session
from cornbot.core.supervisor import Job
from cornbot.db import replies, sessions, transcript
from cornbot.db.interface import Tx
from cornbot.feature import Erasure, Feature, MessageRef
from cornbot.features.attachments.attachment_reader import VOICE_LABEL
from cornbot.features.speech import queries
from cornbot.features.speech.commands import run_speak
from cornbot.features.speech.queries import Mode, SpeechRequest


class Speech(Feature):
    """Sends a voice message after a written answer. The text is never delayed for the audio."""

    def __init__(self, app: AppContext) -> None:
        self._app = app
        self._configured = asyncio.Event()

    async def on_reload(self) -> None:
        if self._app.settings.current.speech:
            self._configured.set()

    def commands(self) -> Sequence[Command]:
        speak = Command(
            ("speak",),
            "Sets whether I speak my answers too",
            run_speak,
            usage="[on|off|auto]",
            is_available=lambda settings: settings.speech is not None,
            ability="speak my answers",
            help_text="With `auto`, I speak when you sent a voice message.",
        )
        return [speak]

    def matrix_jobs(self) -> Sequence[Job]:
        return [self._deliver]

    def on_run_end(self, tx: Tx, run: Run) -> None:
        speech = self._app.settings.current.speech
        if not speech or not run.user or run.status is not RunStatus.COMPLETED:
            return
        session = sessions.get(tx, run.session)
        # A turn has no inputs if it came from the HTTP API, or if an edit makes it start over.
        inputs = replies.inputs_of(tx, session.key, run.message_id)
        if not inputs or not session.room_id or not may_use(speech, run.user, session.room_id):
            return
        mode = queries.mode_of(tx, session)
        questions = (transcript.find(tx, session.key, MessageId(event)) for event in inputs)
        was_spoken = any(entry and entry.text.startswith(VOICE_LABEL) for entry in questions)
        if mode is Mode.ON or (mode is Mode.AUTO and was_spoken):
            request = SpeechRequest(run.message_id, session.key, session.room_id, run.user)
            queries.add_request(tx, request)

    def on_answer_discarded(self, tx: Tx, answer: MessageId) -> None:
        queries.remove_request(tx, answer)

    def on_session_moved(self, tx: Tx, old: Session, new: Session) -> None:
        queries.copy_mode(tx, old, new)

    def erase(self, tx: Tx, what: Erasure) -> Sequence[MessageRef]:
        queries.erase(tx, what)
        return ()

    async def _deliver(self) -> None:
        app = self._app
        if not app.settings.current.speech:
            await self._configured.wait()
        from cornbot.features.speech.delivery import VoiceMessageSender

        await VoiceMessageSender(app.settings, app.db, app.clock).run()
