"""Totals in memory, for a process that reports on its own requests whether or not it keeps a ledger."""

from collections import defaultdict, deque

from msgspec import structs

from trimtab.ledger.labels import label
from trimtab.ledger.totals import Totals
from trimtab.store.ledger_rows import add_counts
from trimtab.telemetry.record import RequestRecord

RECENT_REQUESTS = 500
MAX_MODELS = 100


class Tally:
    def __init__(self) -> None:
        self.totals = Totals()
        self.by_model: dict[str, Totals] = defaultdict(Totals)
        self.teams: set[str] = set()
        self.recent: deque[RequestRecord] = deque(maxlen=RECENT_REQUESTS)  # newest first
        self.unguarded = 0  # prompts that passed through unread
        self.was_changed = False

    def add(self, record: RequestRecord) -> None:
        counts, model = record.counts(), label(record.model)
        add_counts(self.totals.counts, counts)
        is_named = model in self.by_model or len(self.by_model) < MAX_MODELS
        add_counts(self.by_model[model if is_named else "other"].counts, counts)
        self.teams.add(record.team)
        self.recent.appendleft(structs.replace(record, model=model, decisions=[]))
        self.was_changed |= any(record.removed.values())
