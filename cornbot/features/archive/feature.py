"""Wiring for the lifecycle: /clear, rehydration, segments, the sweep and recall."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from cornbot.chat.hooks import Forgotten
from cornbot.context import ChatParts, Parts
from cornbot.core.clock import Clock
from cornbot.core.errors import StorageError
from cornbot.db import erasures, room_successors
from cornbot.db.database import Database, Tx
from cornbot.features.archive import cleared_sessions, erasure, fold_queries
from cornbot.features.archive.archive_writer import ARCHIVED, ArchiveWriter
from cornbot.features.archive.commands import ClearCommands, recall_command
from cornbot.features.archive.inherited_settings import inherited
from cornbot.features.archive.recall import Recall
from cornbot.features.archive.rehydration import Rehydrator, index_arrived
from cornbot.features.archive.room_transcript import read_room_transcript
from cornbot.features.archive.room_upgrades import RoomUpgradeMigrator, note_upgrade
from cornbot.features.archive.search_index import SearchIndex
from cornbot.features.archive.sweep import Sweeper
from cornbot.features.archive.sweep_relay import serve_relayed
from cornbot.features.archive.sweep_socket import serve_requests
from cornbot.features.archive.vault import Vault
from cornbot.features.summaries.summariser import Summariser
from cornbot.matrix.events import StateEvent
from cornbot.matrix.inbox import IncomingEvent
from cornbot.matrix.room_admin import RoomAdmin

log = logging.getLogger(__name__)
_YIELD_S = 10
_LOOK_FOR_EDITS_S = 900


async def install_turns(parts: Parts) -> None:
    storage = parts.settings.current.storage
    parts.index = SearchIndex(Vault(storage.vault), storage.dir)
    parts.cleanup.push_async_callback(parts.index.close)
    known: list[room_successors.RoomSuccessor] = []

    async def load() -> None:
        if (found := await parts.db.read(room_successors.every)) != known:
            known[:] = found
            parts.keeper.apply()

    async def follow() -> None:
        with parts.db.signals.listen(room_successors.CHANGED) as changed:
            while True:
                changed.clear()
                await load()
                await changed.wait()

    parts.keeper.rewriters.append(lambda settings: inherited(settings, known))
    await load()
    parts.services.append(follow)


def install_chat(parts: Parts, chat: ChatParts) -> None:
    env, db, storage = parts.env, parts.db, parts.settings.current.storage
    assert parts.index
    index, vault = parts.index, parts.index.vault
    room_admin = RoomAdmin(chat.client, chat.crypto, partial(_after_answers, chat))
    recall, sweeper = (
        Recall(parts.settings, db, index),
        build_sweeper(parts, chat, vault, room_admin),
    )

    db.signals.declare_local(ARCHIVED, erasures.DUE, fold_queries.FILINGS, room_successors.CHANGED)
    env.histories.append(Rehydrator(env, vault, room_admin.get_state_once))
    env.contexts.append(recall)
    parts.lent.append(recall)
    for command in ClearCommands(ArchiveWriter(db, vault), chat.backfill).commands():
        chat.hooks.commands.append(command)
    chat.hooks.commands.append(recall_command(recall))
    chat.hooks.observers.append(_observe)
    chat.hooks.forgetters.append(_forget)
    chat.services += [
        sweeper.filer.run,
        sweeper.daily,
        partial(serve_requests, storage.dir, sweeper.sweep),
        partial(erasure.erase_for_ever, db, index, parts.clock),
        partial(_keep_fresh, db, parts.clock, index),
        RoomUpgradeMigrator(env, vault, room_admin).run,
        Summariser(env).run,
    ]
    if storage.database_url:
        chat.services.append(partial(serve_relayed, db, sweeper.sweep))


def build_sweeper(parts: Parts, chat: ChatParts, vault: Vault, room_admin: RoomAdmin) -> Sweeper:
    return Sweeper(
        parts.env,
        vault,
        room_admin,
        partial(read_room_transcript, parts.db, chat.reader, chat.backfill),
    )


async def _after_answers(chat: ChatParts) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_YIELD_S):
            await chat.outbox.lanes.idle()


def _observe(tx: Tx, arrival: IncomingEvent) -> bool:
    if isinstance(event := arrival.event, StateEvent):
        index_arrived(tx, event.room, event.type, event.key)
        note_upgrade(tx, event.room, event.type)
    return False


def _forget(tx: Tx, forgotten: Forgotten) -> None:
    erasure.redacted(tx, [*forgotten.events, *(answer for _, answer in forgotten.answers)])
    for key, message in forgotten.answers:
        cleared_sessions.remove(tx, key, message)


async def _keep_fresh(db: Database, clock: Clock, index: SearchIndex) -> None:
    """So that /recall does not pay for a new archive, or for what changed during downtime."""
    with db.signals.listen(ARCHIVED) as archived:
        while True:
            archived.clear()
            try:
                if index.is_needed:
                    await index.refresh()
            except StorageError as error:
                log.warning("%s", error)
            await clock.wait(archived, _LOOK_FOR_EDITS_S)
