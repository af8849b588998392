"""The real server, runtime, executors and database in the test's own process, without Matrix."""

import pytest

from cornbot.api import server
from cornbot.api.handler_dependencies import Backend
from cornbot.config.live_settings import LiveSettings
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.health import Health
from cornbot.core.operator_event_bus import EventBus
from cornbot.db.sqlite import SqliteDatabase
from cornbot.features.approvals import routes
from cornbot.providers.registry import ExecutorRegistry
from cornbot.runtime.run_dependencies import Environment
from cornbot.runtime.runtime import Runtime
from cornbot.runtime.shared_model_state import Models
from tests.support.bot import merged


class Service:
    def __init__(self, config, db, clock):
        self.config = config
        self.live = LiveSettings(Settings(**config))
        self.registry = ExecutorRegistry(self.live, clock)
        models = Models(self.live, self.registry)
        self.env = Environment(self.live, db, clock, EventBus(), models)
        self.runtime = Runtime(self.env)
        self.health = Health(clock)
        self.health.synced()
        self.backend = Backend(
            self.live,
            db,
            clock,
            self.env.event_bus,
            self.health,
            self.runtime.start,
            self.env.features,
        )

    def configure(self, changes):
        self.config = merged(self.config, changes)
        self.live.current = Settings(**self.config)


@pytest.fixture
async def service(api_client, model, tmp_path, cleanup):
    clock = Clock()
    db = await SqliteDatabase.open(tmp_path, clock)
    cleanup.push_async_callback(db.close)
    config = {
        "matrix": {"user_id": "@bot:localhost", "password": "unused"},
        "access": {"operators": ["@me:localhost"]},
        "storage": {"dir": tmp_path, "vault": tmp_path / "vault"},
        "models": {"default": model.table("ollama")},
        "http": api_client.table,
    }
    service = Service(config, db, clock)
    cleanup.push_async_callback(service.registry.close)
    cleanup.push_async_callback(service.runtime.close)
    await cleanup.enter_async_context(server.listening(service.backend, routes.routes(db)))
    return service


@pytest.fixture
def api(api_client, service):
    """Here the server runs in this process."""
    return api_client
