"""What the operator tells Prometheus. The chart's alerts and dashboard use these names."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

_PREFIX = "grove_backends_"
_QUICK = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)
_SLOW = (0.5, 1, 2.5, 5, 15, 30, 60, 300, 900, 3600, 14_400)


class _GangCollector(Collector):
    """Counted at each scrape, so that a series with no gang left disappears."""

    def __init__(self, name: str, text: str, label: str) -> None:
        self._name, self._text, self._labels = _PREFIX + name, text, ["backend", label]
        self.count: Callable[[], Mapping[tuple[str, str], int]] = dict

    def collect(self) -> Iterator[GaugeMetricFamily]:
        family = GaugeMetricFamily(self._name, self._text, labels=self._labels)
        for labels, count in self.count().items():
            family.add_metric(labels, count)
        yield family


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(_PREFIX + name, text, labels, registry=registry)

        def gauge(name: str, text: str) -> Gauge:
            return Gauge(_PREFIX + name, text, registry=registry)

        def histogram(name: str, text: str, label: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(_PREFIX + name, text, [label], registry=registry, buckets=buckets)

        self.leader = gauge("leader", "1 on the replica that reconciles.")
        self.watches_healthy = gauge("watches_healthy", "1 while every watch is alive.")
        self.queue_depth = gauge("queue_depth", "Keys that wait for one of the leader's workers.")
        self.contested_namespaces = gauge(
            "contested_namespaces", "Namespaces that the leader leaves to another operator."
        )
        self.gangs = _GangCollector("gangs", "PodGangs, as the leader sees them.", "phase")
        self.broken_promises = _GangCollector(
            "broken_promises", "PodGangs in which the audit finds a promise broken.", "promise"
        )
        registry.register(self.gangs)
        registry.register(self.broken_promises)
        self._passes = histogram("reconcile_seconds", "Time for one pass.", "kind", _QUICK)
        self._errors = counter("reconcile_errors_total", "Passes that failed.", "kind")
        self._requests = counter(
            "api_requests_total", "API requests. Code 0 is no answer.", "verb", "resource", "code"
        )
        self._latency = histogram("api_request_seconds", "Time for an API request.", "verb", _QUICK)
        self._scheduled = histogram(
            "gang_scheduled_seconds", "Time until a gang's minimum is bound.", "backend", _SLOW
        )
        self._terminations = counter(
            "gang_terminations_total", "Gangs restarted for lack of ready pods.", "backend"
        )
        self._switches = counter(
            "gang_switches_total", "Gangs moved between backends.", "source", "target"
        )
        self._hooks = counter(
            "hook_calls_total", "Calls to backends' hooks.", "backend", "hook", "outcome"
        )
        self._reviews = counter(
            "admission_reviews_total", "Requests that the webhook answered.", "kind", "outcome"
        )

    def reconciled(self, kind: str, seconds: float, failed: bool) -> None:
        self._passes.labels(kind).observe(seconds)
        # Adding zero starts the series, without which rate() would miss the first error.
        self._errors.labels(kind).inc(failed)

    def requested(self, verb: str, plural: str, status: int, seconds: float) -> None:
        self._requests.labels(verb, plural, status).inc()
        self._latency.labels(verb).observe(seconds)

    def gang_scheduled(self, backend: str, seconds: float) -> None:
        self._scheduled.labels(backend).observe(seconds)
        self._terminations.labels(backend).inc(0)

    def gang_terminated(self, backend: str) -> None:
        self._terminations.labels(backend).inc()

    def gang_switched(self, source: str, target: str) -> None:
        self._switches.labels(source, target).inc()

    def hook_called(self, backend: str, hook: str, outcome: str) -> None:
        self._hooks.labels(backend, hook, outcome).inc()

    def reviewed(self, kind: str, outcome: str) -> None:
        self._reviews.labels(kind, outcome).inc()

    def exposition(self) -> bytes:
        return generate_latest(self.registry)
