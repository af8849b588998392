"""Replace a message's file or voice recording with what the model can read of it."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from cornbot.app_context import AppContext
from cornbot.core.executor_types import Tool
from cornbot.core.ids import Json, UserId
from cornbot.core.session_types import Entry, Session
from cornbot.core.supervisor import Job
from cornbot.db.interface import Tx
from cornbot.db.queue import QueuedMessage
from cornbot.feature import Erasure, Feature, MessageRef, TurnContext
from cornbot.features.attachments import long_document_queries, read_document_tool
from cornbot.features.attachments.attachment_reader import AttachmentReader
from cornbot.features.attachments.turn_preprocessor import AttachmentPreprocessor

_PRUNE_EVERY_SECONDS = 6 * 3600


class Attachments(Feature):
    """Puts the content of pictures, files and voice messages into the messages that carry them."""

    def __init__(self, app: AppContext) -> None:
        self._app = app

    @cached_property
    def _preprocessor(self) -> AttachmentPreprocessor:
        app, matrix = self._app, self._app.matrix
        reader = AttachmentReader(
            app.settings, app.db, app.clock, app.env.models, matrix.client, app.decoders
        )
        return AttachmentPreprocessor(app.db, app.clock, matrix.reader, matrix.backfill, reader)

    async def prepare_input(
        self, session: Session, item: QueuedMessage, entry: Entry
    ) -> Entry | None:
        return await self._preprocessor.prepare(session, item, entry)

    async def tools(self, turn: TurnContext) -> Sequence[Tool]:
        return await read_document_tool.tools(turn, self._app.settings)

    def matrix_jobs(self) -> Sequence[Job]:
        return [self._prune_documents]

    def on_session_moved(self, tx: Tx, old: Session, new: Session) -> None:
        long_document_queries.move(tx, old, new)

    def erase(self, tx: Tx, what: Erasure) -> Sequence[MessageRef]:
        return long_document_queries.erase(tx, what)

    async def export(self, user: UserId) -> Mapping[str, Sequence[Json]]:
        return {
            "documents": await self._app.db.read(lambda tx: long_document_queries.export(tx, user))
        }

    async def _prune_documents(self) -> None:
        while True:
            await self._app.db.write(long_document_queries.prune)
            await self._app.clock.sleep(_PRUNE_EVERY_SECONDS)
