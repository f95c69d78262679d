"""Where a conversation stands after a request: its bill, and what it has taught us. The next request reads it."""

from msgspec import Struct, structs

from trimtab.policy.schema import GuardPolicy
from trimtab.rewrite.facts import Balance

# A conversation counts as behind past this share of its direct bill, so that our tools' own few tokens do not stop it.
BEHIND_SHARE = 0.02
# How many requests must go as forecast after a surprise, before we break by choice again. A break that went wrong is
# better evidence against the cache's rule than a stray miss.
BACKOFF_REQUESTS, BACKOFF_AFTER_BREAK = 3, 30
# A forecast that was off by less than this share of its conversation's bill is not worth another write to the store.
MATERIAL_SHARE = 0.002


class Account(Struct, frozen=True, omit_defaults=True):
    """A stored format. It holds figures and settings, and no text of a prompt."""

    at: float = 0.0
    model: bytes = b""  # a digest of its name
    direct: float = 0.0  # as in `Balance`
    sent: float = 0.0
    backoff: int = 0
    guard: GuardPolicy = GuardPolicy()  # in force
    shadow: bool = False  # the journal's edits were only worked out, and the client's own bytes went on
    objections: dict[str, float] = {}  # until when each holds
    # While the store is out of reach:
    contended: bool = False  # another worker serves it too
    thinking_refusals: int = 0

    @property
    def balance(self) -> Balance:
        return Balance(self.direct, self.sent)

    @property
    def is_behind(self) -> bool:
        return self.sent > self.direct * (1 + BEHIND_SHARE)

    def after(self, bill: Balance, surprising: bool = False, broke: bool = False) -> "Account":
        wait = BACKOFF_AFTER_BREAK if broke else BACKOFF_REQUESTS
        backoff = max(self.backoff, wait) if surprising else max(self.backoff - 1, 0)
        return structs.replace(self, direct=self.direct + bill.direct, sent=self.sent + bill.sent, backoff=backoff)

    def differs_from(self, other: "Account") -> bool:
        """Whether the next request could decide otherwise by the one than by the other."""
        gap = (self.direct - self.sent) - (other.direct - other.sent)
        is_material = abs(gap) > MATERIAL_SHARE * self.direct
        return is_material or (self.backoff, self.objections) != (other.backoff, other.objections)
