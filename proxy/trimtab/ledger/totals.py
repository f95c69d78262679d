"""What a set of requests cost, and how to say it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trimtab.store.ledger_rows import Counts
from trimtab.telemetry.record import Unit

UNITS: tuple[Unit, ...] = ("usd", "prefill", "cost")
PRICE_HINT = "Set prices.input and prices.output in the policy to see dollars."


class Bill(NamedTuple):
    unit: Unit
    shadow: bool  # `sent` is what would have been
    direct: float
    sent: float

    @property
    def saved(self) -> float:
        return self.direct - self.sent

    @property
    def share(self) -> float:
        return self.saved / self.direct if self.direct else 0.0

    @property
    def paid(self) -> float:
        return self.direct if self.shadow else self.sent


@dataclass(slots=True)
class Totals:
    counts: Counts = field(default_factory=dict)

    def count(self, name: str) -> int:
        """Over both modes."""
        return round(self.counts.get(name, 0) + self.counts.get(f"shadow_{name}", 0))

    def bill(self, unit: Unit, shadow: bool = False) -> Bill | None:
        mode = "shadow_" if shadow else ""
        direct, sent = (self.counts.get(f"{mode}{side}_{unit}", 0) for side in ("direct", "sent"))
        return Bill(unit, shadow, direct, sent) if direct or sent else None

    def bills(self) -> list[Bill]:
        """The one to lead with comes first."""
        return [bill for shadow in (False, True) for unit in UNITS if (bill := self.bill(unit, shadow))]

    def rescued(self, shadow: bool = False) -> int:
        return round(self.counts.get("shadow_rescued" if shadow else "rescued", 0))

    def as_json(self) -> dict[str, Any]:
        """`sent_*` is what was really paid, so a shadow request adds its direct bill to both sides."""
        figures: dict[str, Any] = {"requests": self.count("requests")}
        for unit in UNITS:
            bills = [bill for bill in self.bills() if bill.unit == unit]
            figures[f"direct_{unit}"] = round(sum(bill.direct for bill in bills), 8) if bills else None
            figures[f"sent_{unit}"] = round(sum(bill.paid for bill in bills), 8) if bills else None
        figures |= {name: self.count(name) for name in ("errors", "estimated")}
        figures |= {"breaks": round(self.counts.get("breaks", 0)), "rescued": self.rescued()}
        shadow = {name[7:]: round(count, 8) for name, count in self.counts.items() if name.startswith("shadow_")}
        return figures | {"shadow": dict(sorted(shadow.items())) or None}

    def sentences(self) -> list[str]:
        """What was saved, or lost. The first stands alone."""
        requests = self.count("requests")
        said = [_sentence(bill, self.rescued(bill.shadow)) for bill in self.bills()]
        if any(bill.unit == "cost" for bill in self.bills()):
            said.append(PRICE_HINT)
        nothing = f"Nothing was billed for {plural(requests, 'request')}." if requests else "No requests are recorded."
        return said or [nothing]


def ranked(groups: Mapping[str, Totals]) -> list[tuple[str, Totals]]:
    """The dearest first, and of those with no price the busiest."""

    def weight(name: str) -> tuple[float, int]:
        return sum(bill.direct for bill in groups[name].bills() if bill.unit == "usd"), groups[name].count("requests")

    return [(name, groups[name]) for name in sorted(sorted(groups), key=weight, reverse=True)]


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def dollars(usd: float) -> str:
    size = abs(usd)
    digits = f"{size:,.2f}" if size >= 0.1 or size < 0.00005 else f"{size:.3f}" if size >= 0.01 else f"{size:.4f}"
    return f"{'-' if usd <= -0.00005 else ''}${digits}"


def short_count(count: float) -> str:
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(count) >= size * 0.9995:
            return f"{count / size:.3g}{letter}"
    return f"{count:.0f}"


def amount(value: float, unit: Unit) -> str:
    return dollars(value) if unit == "usd" else f"{short_count(value)} tokens"


def percent(share: float) -> str:
    return f"{share:.1%}" if 0.0005 <= abs(share) < 0.0995 else f"{share:.0%}".replace("-0%", "0%")


def _sentence(bill: Bill, rescued: int) -> str:
    size, share, have = amount(abs(bill.saved), bill.unit), percent(abs(bill.share)), "would have " * bill.shadow
    lost = bill.saved < 0
    if bill.unit == "usd":
        deed = f"{'lost' if lost else 'saved'} {size}, {share} of a direct bill of {dollars(bill.direct)}"
    elif bill.unit == "cost":
        deed = f"{'added' if lost else 'saved'} {share} {'to' if lost else 'of'} the prompt bill of unpriced models"
    else:
        prefill = f"added {share} to the prefill" if lost else f"saved {share} of the prefill"
        deed = f"rescued {plural(rescued, 'oversized prompt')} and " * bool(rescued) + f"{prefill} of local models"
    return f"{'In shadow mode, ' * bill.shadow}trimtab {have}{deed}."
