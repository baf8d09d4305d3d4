"""Count the server's requests and the decoder's steps for Prometheus."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from nmt.serving.batch_scheduler import Scheduler


class Metrics(Collector):
    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "nmt_requests", "Counts the answered requests.", ["route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "nmt_request_seconds", "Measures the time to answer.", ["route"], registry=registry
        )
        self.characters = Counter("nmt_characters", "Counts characters in q.", registry=registry)
        self.queue = Gauge("nmt_queue", "Counts waiting and running requests.", registry=registry)
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        """Yield the scheduler's own counts, whenever the registry is read."""
        steps = sum(lane.steps for lane in self.scheduler.lanes)
        sentences = sum(lane.sentences_in_steps for lane in self.scheduler.lanes)
        yield CounterMetricFamily("nmt_decoder_steps", "Counts the decoder's steps.", steps)
        yield CounterMetricFamily("nmt_decoder_sentences", "Sums each step's sentences.", sentences)
