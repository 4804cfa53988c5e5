"""Counts for Prometheus. Each service has its own, so that several can share a process."""

import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from genai_serving.backends.base import Backend, Load
from genai_serving.events import Usage
from genai_serving.service.admission import Allowance

_SECONDS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500)
_COUNTERS = {
    "prompt_tokens": "Tokens in prompts and inputs.",
    "generated_tokens": "Tokens in answers.",
    "cached_tokens": "Prompt tokens that came from the prefix cache.",
}
_GAUGES = {
    "requests_running": "Sequences or inputs that the model is working on.",
    "requests_waiting": "Sequences or inputs that wait for the model.",
    "kv_cache_usage_ratio": "The share of the KV budget that running sequences hold.",
}
_HISTOGRAMS = {
    "time_to_first_token_seconds": "From a request's arrival to the first token of each choice.",
    "time_between_tokens_seconds": "From one token of a choice to the next.",
    "request_duration_seconds": "From a request's arrival to the end of its reply.",
}


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        kinds: Any = (
            (Counter, _COUNTERS, {}),
            (Gauge, _GAUGES, {}),
            (Histogram, _HISTOGRAMS, {"buckets": _SECONDS}),
        )
        self._families = {
            name: kind(f"genai_{name}", meaning, ["model"], registry=registry, **options)
            for kind, names, options in kinds
            for name, meaning in names.items()
        }
        self._requests = Counter("genai_requests", "Replies.", ["model", "status"], registry=registry)
        self._meters: dict[str, Meter] = {}

    def meter(self, model: str, backend: Backend) -> "Meter":
        """A model that replaces another goes on with its counts."""
        series = {name: family.labels(model) for name, family in self._families.items()}
        meter = self._meters.setdefault(model, Meter(series, partial(self._requests.labels, model)))
        meter.watch(backend)
        return meter

    def text(self) -> str:
        return generate_latest(self._registry).decode()


class Meter:
    """One model's share of the metrics."""

    def __init__(self, series: dict[str, Any], replies: Callable[[int], Counter]) -> None:
        self._series, self._replies = series, replies
        self.places, self.inputs = Allowance(), Allowance()

    def watch(self, backend: Backend) -> None:
        # Weakly, so that a model's memory goes when the model does.
        watched, series = weakref.ref(backend), self._series

        def load() -> Load:
            return alive.load() if (alive := watched()) else Load()

        series["requests_waiting"].set_function(lambda: load().waiting)
        series["requests_running"].set_function(lambda: max(0, self.inputs.used - load().waiting))
        series["kv_cache_usage_ratio"].set_function(lambda: load().kv_share)

    def count(self, usage: Usage) -> None:
        self._series["prompt_tokens"].inc(usage.prompt_tokens)
        self._series["generated_tokens"].inc(usage.completion_tokens)
        self._series["cached_tokens"].inc(usage.cached_tokens)

    def replied(self, status: int, seconds: float) -> None:
        self._replies(status).inc()
        if status == 200:
            self._series["request_duration_seconds"].observe(seconds)

    def pace(self, arrived: float) -> Callable[[int, int], None]:
        """A function to call with a choice's number and how many tokens it has just gained."""
        latest: dict[int, float] = {}

        def gained(choice: int, tokens: int) -> None:
            now, before = time.monotonic(), latest.get(choice)
            latest[choice] = now
            if before is None:
                self._series["time_to_first_token_seconds"].observe(now - arrived)
                return
            for _ in range(tokens):
                self._series["time_between_tokens_seconds"].observe((now - before) / tokens)

        return gained
