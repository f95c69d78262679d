"""Whether each cut of a conversation paid back."""

import pytest

from tests.support.ledger import entry
from trimtab.conversation.decision import Decision
from trimtab.ledger.payback import paybacks_of


def request(step, left_out, cut=0, **causes):
    """Each token that is left out saves a tenth of a cent. Most of the net saving is the credit for caching."""
    fields = {"removed": {"clear": left_out}, "cuts_saved": left_out / 1000, "causes": {"history": 0.1, **causes}}
    decisions = [Decision(step, "clear", "r3ab", "stale", cut)] * bool(cut)
    return entry(step=step, direct_usd=50.0, decisions=decisions, breaks=["clear"] * ("breaks" in causes), **fields)


def test_each_cut_earns_by_its_own_tokens():
    thread = [request(1, 1000, 1000, breaks=2.5), request(2, 1000), request(3, 1000)]
    thread += [request(4, 4000, 3000, breaks=9), request(5, 4000, rereads=0.4)]
    first, second = paybacks_of(thread).values()
    assert first.sentence() == "Paid back after 2 requests: cost $2.60, saved $5.00 so far"
    assert second.sentence() == "Not paid back: cost $9.30, saved $6.00 so far"


def test_a_cut_earns_nothing_once_the_client_has_started_over():
    (found,) = paybacks_of([request(9, 1000, 1000, breaks=2), *[request(0, 1000)] * 5]).values()
    assert (found.saved, found.after) == (1, None)


def test_a_cut_with_no_break_pays_at_once():
    (found,) = paybacks_of([request(1, 500, 500)]).values()
    assert found.sentence() == "Paid back at once: saved $0.50 so far"


def test_records_with_no_causes_go_by_their_net_saving():
    cut = entry(sent_usd=1.5, breaks=["clear"], decisions=[Decision(0, "clear", "", "", 40)])
    (found,) = paybacks_of([cut, entry(step=1), entry(step=2)]).values()
    assert (found.cost, found.saved, found.after) == pytest.approx((0.5, 0.8, 2))
