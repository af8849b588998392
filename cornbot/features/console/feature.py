"""Adds what an operator watches, the console and the metrics, to the HTTP API."""

import logging

from cornbot.api.metrics import Metrics
from cornbot.context import Parts
from cornbot.features.console import page
from cornbot.features.console.views import Views


def install_gateway(parts: Parts) -> None:
    metrics = Metrics(parts.db, parts.clock, parts.health, parts.count_workers)
    parts.cleanup.enter_context(parts.event_bus.listen(metrics.hear))
    logger = logging.getLogger("cornbot")
    logger.addHandler(metrics.error_log)
    parts.cleanup.callback(logger.removeHandler, metrics.error_log)

    assert parts.index
    views = Views(parts.settings, parts.db, parts.clock, parts.health, parts.index)
    parts.routes += [metrics.route(), page.route(), *views.routes()]
