"""The Prometheus metrics, and their route."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import asdict

from aiohttp import web
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from cornbot.core.clock import Clock
from cornbot.core.health import Health
from cornbot.core.ids import Json
from cornbot.db import queue_depths, usage
from cornbot.db.interface import Database, Tx
from cornbot.db.usage import UsageTotals
from cornbot.route_types import ApiRequest, Route

_BUCKETS_S = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_ERROR_SOURCES = {"matrix.sync_failed": "sync", "matrix.send_failed": "send"}
_DEPTHS = {
    "inbox": ("inbox_depth", "Events that have been synced and not yet routed"),
    "undecrypted": ("undecrypted_events", "Events that wait for their key"),
    "queue": ("queue_depth", "Messages and commands that wait for their session"),
    "outbox": ("outbox_depth", "Events that wait to be sent"),
    "running": ("runs_active", "Runs under way"),
}


class Metrics:
    """Counters are fed by `on_event` and `error_log`. Gauges are read at each scrape."""

    def __init__(
        self, db: Database, clock: Clock, health: Health, count_workers: Callable[[Tx], int] | None
    ) -> None:
        self._count_workers = count_workers
        self._db = db
        self._clock = clock
        self._health = health
        self._began = clock.now()
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._runs = Counter("cornbot_runs", "Runs that ended", ["status"], registry=registry)
        self._errors = Counter("cornbot_errors", "Failures", ["source"], registry=registry)
        self._undecryptable = Counter(
            "cornbot_decryption_failures", "Events that could not be decrypted", registry=registry
        )
        self._first_chunk, self._duration = (
            Histogram(
                f"cornbot_{name}_seconds", text, ["model"], buckets=_BUCKETS_S, registry=registry
            )
            for name, text in (
                ("time_to_first_chunk", "From a run's request to its first chunk"),
                ("run_duration", "From a run's request to its end"),
            )
        )
        # Create each series at 0. Otherwise Prometheus's rate() would miss the first failure.
        for status in ("completed", "failed", "cancelled"):
            self._runs.labels(status)
        for source in ("run", *_ERROR_SOURCES.values()):
            self._errors.labels(source)
        self.error_log = _ErrorCounter(self._errors.labels("log"))

    def route(self) -> Route:
        summary = "Figures for Prometheus"
        return Route(
            "GET",
            "/metrics",
            self._scrape,
            summary,
            answer="text/plain",
            versioned=False,
            scope="metrics",
        )

    def on_event(self, name: str, fields: Json) -> None:
        if name == "workflow.run.ended":
            self._runs.labels(str(fields["status"])).inc()
            if fields["status"] == "failed":
                self._errors.labels("run").inc()
            for histogram, field in (
                (self._first_chunk, "time_to_first_chunk_ms"),
                (self._duration, "duration_ms"),
            ):
                if fields.get(field) is not None:
                    histogram.labels(fields.get("model") or "").observe(fields[field] / 1000)
        elif name == "matrix.decryption_failed":
            self._undecryptable.inc()
        elif name in _ERROR_SOURCES:
            self._errors.labels(_ERROR_SOURCES[name]).inc()

    async def _scrape(self, call: ApiRequest) -> web.Response:
        depths, by_model = await self._db.read(
            lambda tx: (queue_depths.depths(tx), usage.totals(tx, "model", ""))
        )
        figures = [*self._gauges(depths), _tokens(by_model)]
        if self._count_workers:
            workers = await self._db.read(self._count_workers)
            figures.append(GaugeMetricFamily("cornbot_workers", "Workers that are alive", workers))
        return web.Response(
            body=generate_latest(_StaticCollector(figures)) + generate_latest(self._registry),
            headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"},
        )

    def _gauges(self, depths: queue_depths.Depths) -> Iterator[Metric]:
        now = self._clock.now()

        def age(name: str, text: str, since: float | None) -> Metric:
            return GaugeMetricFamily(f"cornbot_{name}_seconds", text, max(0, now - (since or now)))

        text = "1 while the homeserver answers"
        yield GaugeMetricFamily("cornbot_connected", text, int(self._health.connected))
        yield age("sync_lag", "Since the last sync ended", self._health.last_sync or self._began)
        yield age("inbox_lag", "The age of the oldest event in the inbox", depths.inbox_since)
        yield age("outbox_lag", "The age of the oldest unsent event", depths.outbox_since)
        for key, (name, text) in _DEPTHS.items():
            yield GaugeMetricFamily(f"cornbot_{name}", text, asdict(depths)[key])


def _tokens(by_model: dict[str, UsageTotals]) -> Metric:
    family = CounterMetricFamily("cornbot_tokens", "Tokens used", labels=["model", "kind"])
    for model, totals in by_model.items():
        family.add_metric([model, "prompt"], totals.prompt_tokens)
        family.add_metric([model, "completion"], totals.completion_tokens)
    return family


class _StaticCollector:
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


class _ErrorCounter(logging.Handler):
    def __init__(self, counter: Counter) -> None:
        super().__init__(logging.ERROR)
        self._counter = counter

    def emit(self, record: logging.LogRecord) -> None:
        self._counter.inc()
