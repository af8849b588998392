"""Building the parts. Nothing here starts a service."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from cornbot.chat import verification
from cornbot.chat.backfill import Backfill
from cornbot.chat.commands.basic import BasicCommands
from cornbot.chat.final_reply import post_reply
from cornbot.chat.hooks import Hooks
from cornbot.chat.quoting import QuoteLoader
from cornbot.chat.reply_runner import ReplyRunner
from cornbot.chat.router import Router
from cornbot.chat.session_worker import SessionWorker
from cornbot.config.settings import Settings
from cornbot.context import ChatParts, Parts
from cornbot.core.clock import Clock
from cornbot.core.event_bus import EventBus
from cornbot.core.health import Health
from cornbot.daemon import features
from cornbot.db.database import Database
from cornbot.db.sqlite import SqliteDatabase
from cornbot.db.state_lock import state_lock
from cornbot.matrix import login
from cornbot.matrix.crypto import Crypto
from cornbot.matrix.history_reader import HistoryReader
from cornbot.matrix.inbox import Inbox
from cornbot.matrix.invitations import Invitations
from cornbot.matrix.outbox import Outbox
from cornbot.matrix.permissions import resume_waiting_work
from cornbot.matrix.sync import SyncLoop
from cornbot.matrix.typing_receipts import TypingAndReceipts
from cornbot.providers.registry import ExecutorRegistry
from cornbot.runtime.environment import Environment
from cornbot.runtime.models import Models
from cornbot.runtime.runtime import Runtime
from cornbot.settings_keeper import SettingsKeeper


@dataclass(frozen=True, slots=True)
class Chat:
    parts: ChatParts
    sync: SyncLoop
    session_worker: SessionWorker


@asynccontextmanager
async def open_exclusive_database(
    settings: Settings, clock: Clock, health: Health, *, stand_by: Callable[[], None] | None = None
) -> AsyncIterator[Database]:
    """The database, with the sole right to the Matrix device. Raises FolderInUse.

    Given `stand_by`, a second gateway on PostgreSQL calls it and waits for the first to stop.
    """
    if settings.storage.database_url:
        from cornbot.daemon.postgres_roles import gateway_store

        async with gateway_store(settings, clock, health, stand_by=stand_by) as shared:
            yield shared
        return
    with state_lock(settings.storage.dir):
        db = await SqliteDatabase.open(settings.storage.dir, clock)
        try:
            yield db
        finally:
            await db.close()


@asynccontextmanager
async def build_parts(
    settings: Settings, db: Database, clock: Clock, health: Health
) -> AsyncIterator[Parts]:
    """The runtime with no feature installed."""
    keeper = SettingsKeeper(settings, db)
    await keeper.load()
    live, event_bus = keeper.live, EventBus()
    executors = ExecutorRegistry(live, clock)
    env = Environment(live, db, clock, event_bus, Models(live, executors), endings=[post_reply])
    async with AsyncExitStack() as cleanup:
        cleanup.push_async_callback(executors.close)
        yield Parts(
            live,
            keeper,
            db,
            clock,
            event_bus,
            health,
            executors,
            env,
            Runtime(env),
            cleanup,
        )


async def build_chat(parts: Parts) -> Chat:
    """Log in, waiting for the homeserver if need be, and install the features' chat halves."""
    live, db, clock, event_bus = parts.settings, parts.db, parts.clock, parts.event_bus
    settings = live.current
    client = await login.connect(settings.matrix, settings.storage.dir, clock)
    parts.cleanup.push_async_callback(client.close)
    crypto = await Crypto.open(
        client,
        settings.matrix,
        settings.storage.dir,
        clock,
        bridges=lambda: live.current.access.bridges,
        on_verification=partial(verification.notify_in_direct_chat, db, live, client.user_id),
    )
    parts.cleanup.push_async_callback(crypto.close)
    await parts.keeper.resolve(client)

    bot, hooks = client.user_id, Hooks()
    reader, presence = HistoryReader(client, crypto), TypingAndReceipts(client, clock)
    outbox = Outbox(db, clock, event_bus, client, crypto)
    inbox = Inbox(live, db, clock, event_bus, crypto, Router(live, bot, hooks))
    backfill = Backfill(live, db, clock, hooks, reader, bot)
    invitations = Invitations(live, db, clock, client, partial(parts.keeper.resolve, client))
    answering = ReplyRunner(live, db, clock, hooks, parts.runtime, outbox, presence)
    session_worker = SessionWorker(
        live, db, clock, hooks, bot, reader, outbox, presence, backfill, answering
    )

    parts.env.histories.append(backfill)
    hooks.observers.append(partial(resume_waiting_work, bot))
    hooks.preparers.append(QuoteLoader(db, reader, backfill))
    for command in BasicCommands(hooks, parts.env.models, backfill).commands():
        hooks.commands.append(command)
    chat = ChatParts(bot, client, crypto, reader, outbox, backfill, hooks)
    chat.services += [
        outbox.run,
        session_worker.lanes.run,
        inbox.run,
        invitations.run,
        presence.run,
    ]
    chat.services += [crypto.run, backfill.run]
    await features.install("install_chat", settings, parts, chat)
    sync = SyncLoop(live, db, clock, event_bus, parts.health, client, inbox, parts.before_sync)
    return Chat(chat, sync, session_worker)
