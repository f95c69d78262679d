"""A request's record as the ledger keeps it: bounded in size, and with no text of the prompt."""

import re
from collections.abc import Mapping

from msgspec import structs

from trimtab.conversation.decision import Decision
from trimtab.ledger.labels import label
from trimtab.telemetry.record import RequestRecord

MAX_DECISIONS = 200

# A decision's subject is kept only in these shapes, which are ours. Any other might quote the prompt.
_OUR_SUBJECT = re.compile(
    r"(?:r\d+(?:-\d+)?[a-z]{2} ?)+|tools|results|all"
    r"|\d+ (?:turns|tools (?:added|pruned))|(?:context_[a-z_]{1,20}(?:, )?)+"
)


def kept_decisions(record: RequestRecord) -> list[Decision]:
    """Those that `storable` keeps, in its order, and still with their text."""
    if len(record.decisions) <= MAX_DECISIONS:
        return list(record.decisions)
    return sorted(record.decisions, key=lambda decision: -abs(decision.tokens))[:MAX_DECISIONS]


def storable(record: RequestRecord) -> RequestRecord:
    decisions = [_without_text(decision) for decision in kept_decisions(record)]
    return structs.replace(
        record,
        model=label(record.model),
        layers=_nonzero(record.layers),
        removed=_nonzero(record.removed),
        breaks=list(record.breaks),
        decisions=decisions,
        decisions_left_out=len(record.decisions) - len(decisions),
    )


def _without_text(decision: Decision) -> Decision:
    subject = decision.subject if _OUR_SUBJECT.fullmatch(decision.subject) else ""
    return structs.replace(decision, subject=subject, before="", after="")


def _nonzero(tokens: Mapping[str, int]) -> dict[str, int]:
    return {name: count for name, count in tokens.items() if count}
