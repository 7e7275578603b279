"""Prometheus metrics, read from the store at each scrape."""

from collections.abc import Awaitable, Callable, Iterator

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response

from controller.client.local import LocalClient
from controller.protocol.phases import Phase


def endpoint(client: LocalClient) -> Callable[[Request], Awaitable[Response]]:
    registry = CollectorRegistry()
    registry.register(_FromStore(client))

    async def scrape(_: Request) -> Response:
        with client.reading():
            return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return scrape


class _FromStore(Collector):
    def __init__(self, client: LocalClient) -> None:
        self._client = client

    def collect(self) -> Iterator[Metric]:
        client, last = self._client, self._client.driver.last_pass
        jobs = GaugeMetricFamily("ctl_jobs", "Jobs and trials, by phase.", labels=["sweep", "phase"])
        for sweep in ("", *sorted(client.selector.sweep_names())):
            counts = client.progress.counts(sweep)
            for phase in Phase:
                jobs.add_metric([sweep, phase], counts[phase])
        attempts = GaugeMetricFamily(
            "ctl_attempts", "Attempts of Jobs outside sweeps, by outcome.", labels=["name", "outcome"]
        )
        for run in client.selector.jobs():
            outcomes = [str(each.outcome or "Running") for each in run.attempts]
            for outcome in sorted(set(outcomes)):
                attempts.add_metric([run.job, outcome], outcomes.count(outcome))
        yield from (jobs, attempts)
        yield GaugeMetricFamily("ctl_service_up", "Whether ctl serve holds the lease.", bool(client.driver.service()))
        yield GaugeMetricFamily("ctl_scheduler_up", "Whether the last query was answered.", not last.failure)
        yield GaugeMetricFamily("ctl_last_pass_timestamp_seconds", "When the last pass ended.", last.time)
        yield GaugeMetricFamily("ctl_last_answer_timestamp_seconds", "When a query was last answered.", last.answered)
        yield GaugeMetricFamily("ctl_notifications_waiting", "Notifications not yet delivered.", client.notices_waiting)
