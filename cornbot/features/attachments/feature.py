"""Connect attachments to the core."""

from functools import cached_property

from cornbot.context import AppContext
from cornbot.core.session import Entry, Session
from cornbot.db.queue import QueuedMessage
from cornbot.feature import Feature
from cornbot.features.attachments.attachment_reader import AttachmentReader
from cornbot.features.attachments.preprocess import AttachmentPreprocessor


class Attachments(Feature):
    """Puts the content of pictures, files and voice messages into the messages that carry them."""

    def __init__(self, app: AppContext) -> None:
        self._app = app

    @cached_property
    def _preprocessor(self) -> AttachmentPreprocessor:
        app, matrix = self._app, self._app.matrix
        files = AttachmentReader(app.settings, app.db, app.clock, app.env.models, matrix.client)
        return AttachmentPreprocessor(app.db, app.clock, matrix.reader, matrix.backfill, files)

    async def prepare_input(
        self, session: Session, item: QueuedMessage, entry: Entry
    ) -> Entry | None:
        return await self._preprocessor.prepare(session, item, entry)
