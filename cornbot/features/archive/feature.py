"""Connect the archive to the core: `!clear`, the vault, segments, folds and rehydration."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial

from cornbot.app_context import AppContext
from cornbot.command_types import Command
from cornbot.config.settings import Settings
from cornbot.core.ids import Json, UserId
from cornbot.core.iso_times import iso
from cornbot.core.session_types import Session
from cornbot.core.supervisor import Job
from cornbot.db import daemon_requests, erased_events, room_successors
from cornbot.db.interface import Tx
from cornbot.db.room_successors import RoomSuccessor
from cornbot.feature import Erasure, Feature, MessageRef
from cornbot.features.archive import segment_job_queries, vault_erasure
from cornbot.features.archive.archive_writer import ARCHIVED, ArchiveWriter
from cornbot.features.archive.commands import ClearCommands
from cornbot.features.archive.config_inheritance import with_inherited_rooms
from cornbot.features.archive.rehydration import Rehydrator, on_state_changed
from cornbot.features.archive.room_upgrades import RoomUpgradeMigrator, move_timeline_if_upgraded
from cornbot.features.archive.segment_transcript import read_room_transcript
from cornbot.features.archive.sweep import Sweeper
from cornbot.features.archive.sweep_report_types import SWEEP_REQUEST
from cornbot.features.archive.vault import Vault
from cornbot.matrix.events import StateEvent
from cornbot.matrix.inbox import IncomingEvent
from cornbot.matrix.room_admin import RoomAdmin

_WAIT_FOR_ANSWERS_S = 10


class Archive(Feature):
    """Files ended conversations in the vault, and brings them back when they are needed."""

    needs_gateway = True

    def __init__(self, app: AppContext) -> None:
        self._app = app
        storage = app.settings.current.storage
        self.vault = Vault(storage.vault)
        self.eraser = vault_erasure.VaultEraser(app.db, app.clock, self.vault)
        self._successors: list[RoomSuccessor] = []

    async def start(self) -> None:
        await self._load_successors()

    def extend_settings(self, settings: Settings) -> Settings:
        return with_inherited_rooms(settings, self._successors)

    def jobs(self) -> Sequence[Job]:
        return [self._follow_successors]

    def matrix_jobs(self) -> Sequence[Job]:
        app, db = self._app, self._app.db
        db.signals.declare_local(
            ARCHIVED,
            erased_events.TOPIC,
            segment_job_queries.SEGMENT_REQUESTED,
            room_successors.CHANGED,
        )
        sweeper = self.create_sweeper(self._room_admin)
        return [
            sweeper.segment_creator.run,
            sweeper.run_daily,
            partial(daemon_requests.serve, db, app.clock, SWEEP_REQUEST, sweeper.on_request),
            self.eraser.run,
            RoomUpgradeMigrator(app.env, self.vault, self._room_admin).run,
        ]

    def commands(self) -> Sequence[Command]:
        app = self._app
        clear = ClearCommands(ArchiveWriter(app.db, self.vault), app.matrix.backfill, app.features)
        return clear.commands()

    async def prepare_history(self, session: Session) -> None:
        await self._rehydrator.prepare(session)

    def on_event(self, tx: Tx, incoming: IncomingEvent) -> bool:
        if isinstance(event := incoming.event, StateEvent):
            on_state_changed(tx, event.room, event.type, event.key)
            move_timeline_if_upgraded(tx, self._app.features, event.room, event.type)
        return False

    def erase(self, tx: Tx, what: Erasure) -> Sequence[MessageRef]:
        return vault_erasure.begin_erasure(tx, what)

    async def finish_erasure(self) -> None:
        await self.eraser.finish()

    async def export(self, user: UserId) -> Mapping[str, Sequence[Json]]:
        rows = [
            {"id": block.ids[0], "role": block.kind, "time": iso(block.at), "text": block.text}
            for block in await self.eraser.blocks_of(user)
        ]
        return {"archived_messages": rows}

    def create_sweeper(self, room_admin: RoomAdmin) -> Sweeper:
        app, matrix = self._app, self._app.matrix
        read_room = partial(read_room_transcript, app.db, matrix.reader, matrix.backfill)
        return Sweeper(app.env, self.vault, room_admin, read_room)

    @cached_property
    def _room_admin(self) -> RoomAdmin:
        return RoomAdmin(self._app.matrix.client, self._app.matrix.crypto, self._wait_for_answers)

    @cached_property
    def _rehydrator(self) -> Rehydrator:
        return Rehydrator(self._app.env, self.vault, self._room_admin.get_state_once)

    async def _wait_for_answers(self) -> None:
        """Let answers use the homeserver's rate limit before a fold does."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_FOR_ANSWERS_S):
                await self._app.matrix.outbox.lanes.idle()

    async def _load_successors(self) -> None:
        if (found := await self._app.db.read(room_successors.list_all)) != self._successors:
            self._successors = found
            self._app.effective_settings.apply()

    async def _follow_successors(self) -> None:
        with self._app.db.signals.listen(room_successors.CHANGED) as changed:
            while True:
                changed.clear()
                await self._load_successors()
                await changed.wait()
