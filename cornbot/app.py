"""The list of features, and the functions that create a process's objects and connect them.

Nothing here starts a background job. `cornbot/daemon/` does that.
"""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name

from cornbot.alias_resolved_settings import EffectiveSettings
from cornbot.app_context import AppContext, MatrixContext
from cornbot.chat import decline_verification
from cornbot.chat.backfill import Backfill
from cornbot.chat.core_commands import CoreCommands
from cornbot.chat.file_uploader import FileUploader
from cornbot.chat.quoting import QuoteLoader
from cornbot.chat.reply_runner import ReplyRunner
from cornbot.chat.router import Router
from cornbot.chat.session_worker import SessionWorker
from cornbot.command_types import CommandTable
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.health import Health
from cornbot.core.operator_event_bus import EventBus
from cornbot.core.supervisor import Job
from cornbot.db import rooms
from cornbot.db.interface import Database
from cornbot.feature import Feature
from cornbot.feature_set import FeatureSet
from cornbot.matrix import login
from cornbot.matrix.crypto import Crypto
from cornbot.matrix.history_reader import HistoryReader
from cornbot.matrix.inbox import Inbox
from cornbot.matrix.invitations import Invitations
from cornbot.matrix.leave_empty_rooms import leave_emptied_rooms
from cornbot.matrix.outbox import Outbox
from cornbot.matrix.sync import SyncLoop
from cornbot.matrix.typing_receipts import TypingAndReceipts
from cornbot.providers.registry import ExecutorRegistry
from cornbot.runtime.run_dependencies import Environment
from cornbot.runtime.run_lifecycle import LocalRun
from cornbot.runtime.runtime import RunFactory, Runtime
from cornbot.runtime.shared_model_state import Models

# Features are called in this order, which is also the order of their prompt parts and tools.
FEATURES = (
    "cornbot.features.prompt.feature:Prompt",
    "cornbot.features.personas.feature:Personas",
    "cornbot.features.workspaces.feature:Workspaces",
    "cornbot.features.approvals.feature:Approvals",
    "cornbot.features.attachments.feature:Attachments",
    "cornbot.features.notes.feature:Notes",
    "cornbot.features.reminders.feature:Reminders",
    "cornbot.features.archive.feature:Archive",
    "cornbot.features.memory.feature:Memory",
    "cornbot.features.web.feature:Web",
    "cornbot.features.speech.feature:Speech",
    "cornbot.features.images.feature:Images",
    "cornbot.features.summaries.feature:Summaries",
    "cornbot.features.usage.feature:Usage",
    "cornbot.features.webhooks.feature:Webhooks",
    "cornbot.features.openai_api.feature:OpenAiApi",
    "cornbot.features.personal_data.feature:PersonalData",
    "cornbot.features.console.feature:Console",
)


def import_features() -> list[Callable[[AppContext], Feature]]:
    """Return the classes that `FEATURES` names."""
    return [resolve_name(name) for name in FEATURES]


@asynccontextmanager
async def open_app(
    settings: Settings,
    db: Database,
    clock: Clock,
    health: Health,
    *,
    create_run: RunFactory = LocalRun,
    worker_name: str | None = None,
    beside_daemon: bool = False,
) -> AsyncIterator[AppContext]:
    """Create the runtime and the features. This needs no homeserver.

    A gateway that has workers passes a `create_run` that hands each run to a worker.
    """
    features, event_bus = FeatureSet(), EventBus()
    effective = EffectiveSettings(settings, db, features)
    await effective.load()
    live = effective.live
    executors = ExecutorRegistry(live, clock)
    env = Environment(live, db, clock, event_bus, Models(live, executors), features)
    runtime = Runtime(env, create_run)
    app = AppContext(
        live,
        effective,
        db,
        clock,
        event_bus,
        health,
        features,
        env,
        runtime,
        worker_name,
        beside_daemon,
    )
    for create in import_features():
        features.add(create(app))
    async with AsyncExitStack() as stack:
        stack.push_async_callback(executors.close)
        for feature in features:
            stack.push_async_callback(feature.close)
            await feature.start()
        yield app


@dataclass(frozen=True, slots=True)
class MatrixServices:
    """The sync loop, the session worker and the background jobs that serve Matrix rooms."""

    sync: SyncLoop
    session_worker: SessionWorker
    jobs: Sequence[Job]
    """The core's jobs, to be started after the first sync."""


@asynccontextmanager
async def connect_matrix(
    app: AppContext, before_sync: Sequence[Job] = ()
) -> AsyncIterator[MatrixServices]:
    """Log in to Matrix, and create the objects that receive, route and answer messages.

    If the homeserver is down, this waits for it. Each function in `before_sync` is awaited before
    every sync request.
    """
    live, db, clock, features = app.settings, app.db, app.clock, app.features
    settings = live.current
    async with AsyncExitStack() as stack:
        client = await login.connect(settings.matrix, settings.storage.dir, clock)
        stack.push_async_callback(client.close)
        bot = client.user_id
        crypto = await Crypto.open(
            client,
            settings.matrix,
            settings.storage.dir,
            clock,
            bridges=lambda: live.current.access.bridges,
            on_verification=partial(decline_verification.notify_in_direct_chat, db, live, bot),
        )
        stack.push_async_callback(crypto.close)
        resolve_aliases = partial(app.effective_settings.resolve, client)
        await resolve_aliases()

        commands = CommandTable()
        reader, typing = HistoryReader(client, crypto), TypingAndReceipts(client, clock)
        outbox = Outbox(db, clock, app.event_bus, client, crypto)
        backfill = Backfill(live, db, clock, commands, reader, bot)
        app.logged_in = MatrixContext(client, crypto, reader, outbox, backfill)
        core = CoreCommands(commands, features, app.env.models, backfill)
        for command in (*core.commands(), *features.commands()):
            commands.append(command)

        router = Router(live, bot, commands, features)
        inbox = Inbox(live, db, clock, app.event_bus, crypto, router)
        sync = SyncLoop(live, db, clock, app.event_bus, app.health, client, inbox, before_sync)
        quotes = QuoteLoader(db, reader, backfill)
        replies = ReplyRunner(
            live, db, clock, features, app.runtime, outbox, typing, backfill, quotes
        )
        session_worker = SessionWorker(
            live, db, clock, commands, features, bot, reader, outbox, typing, backfill, replies
        )
        db.signals.declare_local(rooms.MEMBER_LEFT)
        jobs: list[Job] = [
            outbox.run,
            session_worker.lanes.run,
            inbox.run,
            Invitations(live, db, clock, client, resolve_aliases).run,
            typing.run,
            crypto.run,
            backfill.run,
            FileUploader(db, clock, client).run,
            partial(leave_emptied_rooms, db, clock, client),
        ]
        yield MatrixServices(sync, session_worker, jobs)
