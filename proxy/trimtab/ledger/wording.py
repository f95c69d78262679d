"""What the ledger holds in the reader's words, for the commands and the page alike."""

import re
from collections import Counter

from trimtab.conversation.decision import Decision
from trimtab.ledger.layout import HOUR
from trimtab.ledger.reader import NoText
from trimtab.ledger.summary import Summary
from trimtab.ledger.totals import Totals, amount, percent, plural, short_count
from trimtab.telemetry.record import RequestRecord, iso_time

# The shortest lifetime of a hosted prompt cache.
PAUSE_SECONDS = 300

NO_TEXT: dict[NoText, str] = {
    "unrecorded": "No text was kept. The policy `record: prompts` keeps it, with secrets masked.",
    "withheld": "Its text was recorded, and another key sent it. That key, the admin key or `trimtab show` opens it.",
    "evicted": "Its text has given way to that of newer requests. A larger `record_megabytes` keeps text longer.",
    "skipped": "Its text was not recorded: the team recorded none at the time, or the store was out of reach.",
}
SHORTENED = "The whole prompts have given way, or were too large to keep. A long text here keeps only its two ends."
NOT_KEPT = "(no longer kept)"

_DEEDS = {
    "compact": "Compacted",
    "clear": "Cleared",
    "window": "Replaced by a recap",
    "prune": "Changed the tool list",
    "cut": "Shortened",
    "notes": "Changed the notes",
    "thinking": "Left out signed thinking",
    "own_tools": "trimtab's own tools",
}
_DONE = {"compact": "compacted", "clear": "cleared", "window": "recapped", "prune": "pruned", "cut": "shortened"}
_BREAKS = {
    "clear": "to clear results",
    "window": "to replace old steps by a recap",
    "tools": "the tools changed",
    "overflow": "to fit the window",
    "notes": "a note was deleted",
    "thinking": "signed thinking was left out",
    "drift": "the record of what was sent was lost or out of reach",
}
_OUTCOMES = {
    "unchanged": "sent as it came",
    "rewritten": "rewritten",
    "shadow": "sent as it came, and measured",
    "kept_warm": "sent by trimtab to keep the cache warm",
    "bypassed": "sent as it came, unguarded",
    "refused": "refused: too large for the window",
    "rejected": "rejected by trimtab",
    "upstream_error": "failed at the upstream",
    "broken": "the reply broke off",
    "disconnected": "the client hung up",
}
_REF = re.compile(r"\br(\d+)(?:-(\d+))?[a-z]{2}")


def is_cut(decision: Decision) -> bool:
    """Signed thinking has no count, since the provider hides its size."""
    return decision.tokens > 0 or (decision.stage == "thinking" and not decision.tokens)


def deed_of(decision: Decision) -> str:
    if decision.stage in _DONE and decision.stage != "prune" and not is_cut(decision):
        return "Put back" if decision.tokens else "Reworded"
    if decision.stage == "prune" and decision.tokens < 0:
        return "Added to the tool list"
    return _DEEDS.get(decision.stage, decision.stage.replace("_", " ").capitalize())


def change_of(cut: Decision) -> str:
    return f"{-cut.tokens:+,} tokens" if cut.tokens else ""


def cuts_of(entry: RequestRecord) -> dict[str, str]:
    """By stage, in a few words. They count tokens, since one decision may cover many messages."""
    removed = Counter[str]()
    for cut in entry.decisions:
        removed[cut.stage] += max(cut.tokens, 0)
    return {stage: f"{short_count(tokens)} tokens {done_by(stage)}" for stage, tokens in removed.items() if tokens}


def done_by(stage: str) -> str:
    return _DONE.get(stage, "left out")


def subject_of(cut: Decision) -> str:
    """A reference holds the places of its messages in the request, from 0."""
    spans = [" to ".join(str(int(end) + 1) for end in ends if end) for ends in _REF.findall(cut.subject)]
    places, words = ", ".join(spans), re.sub(r"^1 (turn|tool)s\b", r"1 \1", cut.subject)
    return f"message {places}" if places.isdecimal() else f"messages {places}" if places else words


def outcome_of(entry: RequestRecord) -> str:
    return _OUTCOMES.get(entry.outcome, entry.outcome)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def headline_of(entry: RequestRecord) -> str:
    if entry.outcome == "refused":
        return f"trimtab refused {entry.tokens_received:,} tokens, which did not fit the window."
    if not entry.tokens_received:
        return f"This request was not measured: {outcome_of(entry)}."
    sent = "In shadow mode, trimtab would have sent" if entry.mode == "shadow" else "trimtab sent"
    part = "of" if entry.tokens_sent <= entry.tokens_received else "for"
    return f"{sent} {entry.tokens_sent:,} tokens {part} the {entry.tokens_received:,} that it received."


def facts_of(entry: RequestRecord) -> dict[str, str]:
    """Only those that apply."""
    bill = next(iter(Totals(entry.counts()).bills()), None)
    paid = {}
    if bill:
        name = {"usd": "Bill", "cost": "Prompt bill", "prefill": "Prefill"}[bill.unit]
        change = f"{percent(abs(bill.share))} {'more' if bill.saved < 0 else 'less'}"
        paid[f"{name}, direct"] = amount(bill.direct, bill.unit)
        paid[f"{name}, through trimtab"] = f"{'would be ' * bill.shadow}{amount(bill.sent, bill.unit)}, {change}"
    removed = {stage: tokens for stage, tokens in entry.removed.items() if tokens > 0}
    facts = {
        "Model": entry.model,
        "Agent": entry.agent,
        "Project": entry.project,
        "Team": entry.team,
        "User": entry.user,
        "Conversation": entry.conversation,
        "Outcome": f"{outcome_of(entry)} ({entry.status or 'no status'})",
        "Error": entry.error,
        **paid,
        "Reported usage": ", ".join(f"{count:,} {kind.replace('_', ' ')}" for kind, count in entry.usage.items()),
        "Window": f"{entry.window:,} tokens" if entry.window else "",
        "Tokens left out so far": ", ".join(f"{n:,} {done_by(stage)}" for stage, n in removed.items()),
        "Cache break": "; ".join(_BREAKS.get(reason, reason) for reason in entry.breaks),
        "Pause before it": duration(entry.idle_seconds or 0) if (entry.idle_seconds or 0) >= PAUSE_SECONDS else "",
        "trimtab's own calls": ", ".join(entry.own_calls),
        "Repeated": plural(entry.repeats, "cleared call") if entry.repeats else "",
        "Skipped stages": ", ".join(entry.failed_stages),
        "Time": f"{duration(entry.total_seconds)}, of which trimtab took {duration(entry.overhead_seconds)}",
    }
    return {name: value for name, value in facts.items() if value}


def gaps_of(summary: Summary, asked_since: int) -> list[str]:
    """What the totals of this period lack, for want of room."""
    gaps = []
    if asked_since - summary.since >= HOUR:
        start = iso_time(summary.since)[:10]
        gaps.append(f"The period starts with the whole day of {start}, in UTC, since its hours are no longer kept.")
    if summary.whole_since:
        lacking = "Some totals"
        if unsplit := summary.unsplit.count("requests"):
            lacking = f"The totals by user and project of {plural(unsplit, 'request')}"
        day = iso_time(summary.whole_since)[:10]
        gaps.append(f"{lacking} from before {day} are no longer kept. A larger `record_megabytes` keeps more.")
    return gaps
