"""The body of /metrics: one process's figures, or the totals over all workers."""

import os
from collections.abc import Iterator
from pathlib import Path

from prometheus_client import CollectorRegistry, generate_latest, multiprocess, values
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Exposition(Collector):
    def __init__(self, registry: CollectorRegistry, shared_dir: Path | None) -> None:
        # The library picks where it keeps values when it is imported. A wrong pick would report zeros for ever.
        if shared_dir and values.ValueClass is values.MutexValue:
            raise RuntimeError("PROMETHEUS_MULTIPROC_DIR must name the shared directory before a worker starts")
        self._registry, self._shared_dir = registry, shared_dir

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        totals = _totals(self._shared_dir) if self._shared_dir else None
        # The files know only families that have samples; the registry declares them all.
        for family in self._registry.collect():
            if totals is None:
                family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
            else:
                family.samples = totals[family.name].samples if family.name in totals else []
            yield family


def _totals(shared_dir: Path) -> dict[str, Metric]:
    _forget_dead_gauges(shared_dir)
    collector = multiprocess.MultiProcessCollector(None, str(shared_dir))  # type: ignore[no-untyped-call]
    return {family.name: family for family in collector.collect()}  # type: ignore[no-untyped-call]


def _forget_dead_gauges(shared_dir: Path) -> None:
    """A killed worker's counters stay in the totals, but its requests are no longer in flight."""
    if os.name != "posix":
        return  # elsewhere, signal 0 is not a mere question
    for file in shared_dir.glob("gauge_live*.db"):
        try:
            os.kill(int(file.stem.rpartition("_")[2]), 0)
        except (ProcessLookupError, PermissionError):
            file.unlink(missing_ok=True)
