"""Whether a cut paid back: what it cost, against what its tokens would have cost on each request since."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from trimtab.ledger.totals import Totals, amount, plural
from trimtab.telemetry.record import RequestRecord, Unit


class Payback(NamedTuple):
    unit: Unit
    cost: float  # its cache break, and its share of what was read again
    saved: float
    after: int | None  # how many more requests it took to pay back; None if it has not
    was_forced: bool  # by the window, so it had no need to pay

    def sentence(self) -> str:
        cost, saved = amount(self.cost, self.unit), amount(self.saved, self.unit)
        if self.after is None:
            verdict = "Needed to fit the window" if self.was_forced else "Not paid back"
        else:
            verdict = f"Paid back after {plural(self.after, 'request')}" if self.after else "Paid back at once"
        return f"{verdict}: cost {cost}, saved {saved} so far" if self.cost else f"{verdict}: saved {saved} so far"


def paybacks_of(thread: Sequence[RequestRecord]) -> dict[str, Payback]:
    """For each request of one history, oldest first, that made a cut. Cuts in force share a request by their tokens."""
    found = {}
    for run in _runs(thread):
        left_out = [max(sum(one.removed.values()), one.tokens_received - one.tokens_sent, 1) for one in run]
        # Running sums for one token that is left out.
        saved = [0.0, *accumulate(_saved(one) / size for one, size in zip(run, left_out, strict=True))]
        rereads = [0.0, *accumulate(one.causes.get("rereads", 0) / n for one, n in zip(run, left_out, strict=True))]
        for place, record in enumerate(run):
            if not (tokens := sum(max(decision.tokens, 0) for decision in record.decisions)):
                continue
            cost = _break_cost(record) + tokens * (rereads[-1] - rereads[place])
            even = bisect_left(saved, saved[place] + cost / tokens, lo=place + 1)
            after = even - place - 1 if even < len(saved) else None
            found[record.id] = Payback(record.unit, cost, tokens * (saved[-1] - saved[place]), after, record.rescued)
    return found


def _runs(thread: Sequence[RequestRecord]) -> Iterator[list[RequestRecord]]:
    """Cuts end where the client starts over or compacts its history, and so has made fewer steps."""
    run: list[RequestRecord] = []
    for record in thread:
        if not record.billed:
            continue
        if run and (record.step < run[-1].step or (record.unit, record.mode) != (run[-1].unit, run[-1].mode)):
            yield run
            run = []
        run.append(record)
    yield run


def _net_saving(record: RequestRecord) -> float:
    return sum(bill.saved for bill in Totals(record.counts()).bills())


def _saved(record: RequestRecord) -> float:
    """The net saving also holds the credit for caching, so it serves only for a record that has no causes."""
    return record.cuts_saved if record.causes else max(_net_saving(record), 0)


def _break_cost(record: RequestRecord) -> float:
    """In shadow the causes are those of the client's own prompt, which had no break."""
    return record.causes.get("breaks", max(_saved(record) - _net_saving(record), 0)) if record.breaks else 0
