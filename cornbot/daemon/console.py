"""Adds what an operator watches, the console and the metrics, to the HTTP API."""

import logging

from cornbot.api.console import page
from cornbot.api.console.views import Views
from cornbot.api.metrics import Metrics
from cornbot.daemon.parts import Parts
from cornbot.fold.index import Index
from cornbot.fold.vault import Vault


def install_http(parts: Parts) -> None:
    metrics = Metrics(parts.db, parts.clock, parts.health)
    parts.cleanup.enter_context(parts.announcements.listen(metrics.hear))
    logger = logging.getLogger("cornbot")
    logger.addHandler(metrics.error_log)
    parts.cleanup.callback(logger.removeHandler, metrics.error_log)

    storage = parts.settings.current.storage
    index = Index(Vault(storage.vault), storage.dir)
    parts.cleanup.push_async_callback(index.close)
    views = Views(parts.settings, parts.db, parts.clock, parts.health, index)
    parts.routes += [metrics.route(), page.route(), *views.routes()]
