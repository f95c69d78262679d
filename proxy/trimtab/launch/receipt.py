"""The closing lines of `trimtab run`."""

from collections.abc import Sequence

from trimtab.ledger.tally import Tally
from trimtab.ledger.totals import Bill, Totals
from trimtab.ledger.why import explain
from trimtab.ledger.why_text import dearest_line
from trimtab.telemetry.plain_text import counted, printable


def receipt(tally: Tally, remarks: Sequence[str]) -> list[str]:
    """It ends with the dearest cause that the user can change."""
    totals, sentences = tally.totals, []
    failed = totals.count("errors")
    head = counted(totals.count("requests"), "request") + (f" ({failed:,} failed)" if failed else "")
    if bill := totals.bill("usd"):
        sentences.append(f"{_dollars(bill.direct)} direct, {_dollars(bill.sent)} spent: {_change(bill)}")
    if bill := totals.bill("usd", shadow=True):
        sentences.append(f"{_dollars(bill.direct)} spent in shadow; trimtab would have {_change(bill)}")
    for model, own in sorted(tally.by_model.items()):
        sentences += [f"{printable(model)} {_share(own, bill)}" for bill in own.bills() if bill.unit != "usd"]
    if any(bill.unit == "cost" for bill in totals.bills()):
        sentences.append("for dollars, set `prices: {input: USD, output: USD}` in the policy, for a million tokens")
    if tally.unguarded:
        sentences.append(f"{counted(tally.unguarded, 'prompt')} passed through unread, outside these figures")
    lines = [f"{head}, {sentences[0]}", *sentences[1:]] if sentences else [head]
    lines += ["`trimtab show` lists the cuts"] * tally.was_changed
    why = explain(totals, tally.recent, [("", totals)])
    if why.uncut and why.uncut[0].reason not in ("", "too_short"):
        done = "only new results were shortened" if tally.was_changed else "nothing was cut"
        lines.append(f"{done}: {why.uncut[0].sentence}")
    return [*lines, *remarks, *filter(None, [dearest_line(why)])]


def why_nothing(program: str, status: int, other_requests: int, caveats: Sequence[str]) -> list[str]:
    if other_requests:
        reasons = [
            f"It made {counted(other_requests, 'call')} to the proxy, but none with a prompt that trimtab reads."
        ]
    else:
        failure = f"It failed with status {status}." if status > 0 else ""
        reasons = [failure or "It sent no prompt, or sent it elsewhere.", *caveats]
    return [printable(f"no request came through from {program}. {' '.join(reasons)}")]


def _share(totals: Totals, bill: Bill) -> str:
    """A local server sends no bill. What counts there is the tokens that it reads afresh, and its window."""
    verb, share = "would have " * bill.shadow, f"{abs(bill.share):.0%}"
    change = f"saved {share} of" if bill.saved >= 0 else f"added {share} to"
    if bill.unit == "cost":
        return f"has no known price; trimtab {verb}{change} its prompt bill"
    rescued = totals.rescued(bill.shadow)
    rescue = f"rescued {counted(rescued, 'oversized prompt')} and " if rescued else ""
    return f"is local; trimtab {verb}{rescue}{change} its prefill"


def _change(bill: Bill) -> str:
    return f"{'saved' if bill.saved >= 0 else 'lost'} {_dollars(abs(bill.saved))} ({abs(bill.share):.0%})"


def _dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 or amount < 0.00005 else f"${amount:.4f}"
