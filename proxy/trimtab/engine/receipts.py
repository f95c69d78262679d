"""What was sent for a step, when, and where its conversation's bill stands. The next request reads it."""

import msgspec
from msgspec import Struct, structs

from trimtab.telemetry.record import Charge

# A conversation counts as behind past this share of its direct bill, so that our tools' own few tokens do not stop it.
BEHIND_SHARE = 0.02
# How many requests must go as forecast after a surprise, before we break by choice again. A break that went wrong is
# better evidence against the rule than a stray miss.
DOUBT_REQUESTS, DOUBT_AFTER_BREAK = 3, 30


class Receipt(Struct, frozen=True, omit_defaults=True):
    """A stored format."""

    digest: bytes = b""
    at: float = 0.0
    direct: float = 0.0
    sent: float = 0.0
    doubt: int = 0

    @property
    def is_behind(self) -> bool:
        return self.sent > self.direct * (1 + BEHIND_SHARE)

    def after(self, bill: Charge, broke: bool) -> "Receipt":
        doubt = max(self.doubt, DOUBT_AFTER_BREAK if broke else DOUBT_REQUESTS) if bill.surprising else self.doubt - 1
        return structs.replace(self, direct=self.direct + bill.direct, sent=self.sent + bill.sent, doubt=max(doubt, 0))

    def at_time(self, now: float) -> "Receipt":
        return structs.replace(self, at=now)

    def differs_from(self, other: "Receipt", share: float) -> bool:
        """Whether its balance differs by more than this share of the bill, or its doubt at all."""
        gap = (self.direct - self.sent) - (other.direct - other.sent)
        return self.doubt != other.doubt or abs(gap) > share * self.direct

    def encoded(self) -> bytes:
        return msgspec.msgpack.encode(self)


def receipt_in(value: bytes | None) -> Receipt | None:
    try:
        return msgspec.msgpack.decode(value, type=Receipt) if value else None
    except msgspec.DecodeError:
        return None
