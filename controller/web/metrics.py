"""Prometheus metrics, read from the store at each scrape."""

from collections.abc import Awaitable, Callable, Iterator

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response

from controller.model.run import Phase
from controller.reconcile import driver
from controller.store.store import Store


def endpoint(store: Store) -> Callable[[Request], Awaitable[Response]]:
    registry = CollectorRegistry()
    registry.register(_FromStore(store))

    async def scrape(_: Request) -> Response:
        with store.reading():
            return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return scrape


class _FromStore(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        store, last = self._store, self._store.get("pass", {})
        jobs = GaugeMetricFamily("ctl_jobs", "Jobs and trials, by phase.", labels=["sweep", "phase"])
        for sweep in ("", *sorted(store.sweeps.names())):
            counts = store.runs.counts(sweep)
            for phase in Phase:
                jobs.add_metric([sweep, phase], counts[phase])
        attempts = GaugeMetricFamily(
            "ctl_attempts", "Attempts of Jobs outside sweeps, by outcome.", labels=["name", "outcome"]
        )
        for run in store.runs.of_sweep(""):
            outcomes = [str(each.outcome or "Running") for each in run.attempts]
            for outcome in sorted(set(outcomes)):
                attempts.add_metric([run.job, outcome], outcomes.count(outcome))
        yield from (jobs, attempts)
        yield GaugeMetricFamily("ctl_service_up", "Whether ctl serve holds the lease.", bool(driver.service(store)))
        yield GaugeMetricFamily("ctl_scheduler_up", "Whether the last query was answered.", not last.get("failure"))
        yield GaugeMetricFamily("ctl_last_pass_timestamp_seconds", "When the last pass ended.", last.get("time", 0))
        yield GaugeMetricFamily(
            "ctl_last_answer_timestamp_seconds", "When a query was last answered.", last.get("answered") or 0
        )
        yield GaugeMetricFamily("ctl_notifications_waiting", "Notifications not yet delivered.", len(store.outbox()))
