import json
import random

import msgspec
import pytest

from tests.support.folding import facts_of, parsed
from tests.support.histories import TOOLS, assistant, opening, prose, run, step, user
from trimtab.conversation.cache import BoundedCache
from trimtab.engine.journal import entries
from trimtab.engine.journal.account import BACKOFF_AFTER_BREAK, BACKOFF_REQUESTS, Account
from trimtab.engine.journal.chain import Chain
from trimtab.engine.journal.entries import UnreadableEntry, unpacked
from trimtab.engine.journal.journal import Journal
from trimtab.rewrite import edits
from trimtab.rewrite.anchor import send
from trimtab.rewrite.decide import decide
from trimtab.rewrite.edits import Change
from trimtab.rewrite.facts import Balance


def chain_of(messages, owner=("team",)):
    return Chain(parsed({"messages": messages, "tools": TOOLS}).conversation, owner, BoundedCache(1 << 20))


def journal_of(chain, policy="", limit=None):
    journal, facts = Journal(), facts_of(chain.conversation, policy, limit)
    for end in chain.ends:
        decided = decide(journal.view, end, facts)
        decided.make(Change((send(decided.view, facts),)), facts)
        journal = journal.extended(decided, chain)
    return journal


def briefed(system):
    return [{"role": "system", "content": system}, user("Go.")]


@pytest.mark.parametrize(
    ("policy", "limit"), [("", None), ("", 3000), ("cache: {breaks: always}\ntools: {max: 1}", None)], ids=str
)
def test_entries_give_the_same_prompt_with_nothing_decided_or_counted_again(policy, limit, monkeypatch):
    rows = json.dumps([{"id": number, "state": "open"} for number in range(40)], indent=2)
    history = [*run(30), *step(30, rows), assistant("Done."), user("Go on."), *step(31, rows)]
    journal, cold = journal_of(chain_of(history), policy, limit), chain_of(history)
    monkeypatch.setattr("trimtab.rewrite.write.result.excerpt", None)
    monkeypatch.setattr("trimtab.rewrite.propose.compaction.compact_result", None)
    again = Journal().replayed(journal.entries, cold)
    assert again.view.prompt() == journal.view.prompt() and again.view.decisions == journal.view.decisions
    assert (again.view.tokens, again.checkpoints) == (journal.view.prompt().tokens, journal.checkpoints)
    assert journal.view.decisions


def test_lines_that_stay_of_a_result_are_stored_as_places():
    noise = random.Random(1)
    lines = "\n".join(f"name_{noise.randbytes(30).hex()}" for _ in range(100))
    chain = chain_of([*opening(), *step(0, lines), *step(1, "ok")])
    journal = journal_of(chain, "", 2500)
    kept = [slot.text for slot in journal.view.slots if slot.entry.edited]
    # Random hex cannot be compressed to under half of its length.
    assert len(kept[0]) > 1000 and max(len(entry.data) for entry in journal.entries) < len(kept[0]) / 3


def test_an_entry_is_unreadable_without_its_history_or_when_it_is_damaged():
    chain = chain_of(run(3))
    entry = journal_of(chain).entries[-1]
    assert unpacked(entry, chain)
    other, damaged = chain_of(run(3, task="Another task.")), msgspec.structs.replace(entry, data=entry.data[:-1] + b"?")
    for arguments in ((entry, other), (damaged, chain)):
        with pytest.raises(UnreadableEntry):
            unpacked(*arguments)


def test_the_stored_form_of_each_edit_keeps_its_names():
    """A live conversation's journal outlasts a release. Add to this list; change nothing in it."""
    spelled = {
        "Open": "stats",
        "Arrive": "end tokens",
        "Send": "anchor",
        "Keep": "at digests parts",
        "Compact": "at text tokens output points_at refetched quotes",
        "Clear": "at text tokens",
        "Cut": "at text tokens for_good",
        "DropImages": "at mark",
        "Block": "start stop text tokens ref finished",
        "Recap": "spans host text ref limit new_host",
        "Enrich": "task_state summary summarised_until",
        "RestoreTask": "",
        "Attach": "at notes heading",
        "Annotate": "at text quotes",
        "SetTools": "toolset listed slim pruning",
        "Hide": "wire text calls signed",
        "DropThinking": "start",
        "Anchor": "step",
        "MissCut": "",
    }
    for name, fields in spelled.items():
        assert set(fields.split()) <= set(getattr(edits, name).__struct_fields__), name


def test_the_cipher_is_shake256_of_the_secret_and_the_nonce():
    assert entries._ciphered(bytes(8), b"", b"").hex() == "46b9dd2b0ba88d13"  # FIPS 202's vector for an empty input


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("It is 09:41:07 on 2031-01-05.", "It is 23:02:59 on 2031-11-20.", True),
        ("Today is Thursday, December 31, 4:05 PM", "Today is Friday, January 1, 9:30 AM", True),
        ("cc_version=9.9.9; cch=3fa1c;", "cc_version=9.9.9; cch=beade;", True),
        ("Run 550e8400-e29b-41d4-a716-446655440000", "Run f47ac10b-58cc-4372-a567-0e02b2c3d479", True),
        ("Request req_8Hx2kQ9pLm4Z; 12 steps left", "Request req_Zp0aaB71xxQe; 9 steps left", True),
        ("You handle refunds.", "You audit shipping.", False),
        ("Use invoice_8.", "Use invoice_9.", False),
        (prose("rules", 80) + " Be brief.", prose("rules", 80) + " Be thorough.", False),
    ],
)
def test_a_clock_or_a_nonce_leaves_a_system_prompt_the_same(one, other, is_same):
    assert (chain_of(briefed(one)).name(0) == chain_of(briefed(other)).name(0)) is is_same


def test_another_owner_has_another_chain_and_no_name_gives_the_secret_away():
    mine, theirs = chain_of(run(2)), chain_of(run(2), owner=("other",))
    assert mine.name(2) != theirs.name(2) and mine.secret(2).hex() not in mine.name(2)


@pytest.mark.parametrize(("broke", "requests"), [(False, BACKOFF_REQUESTS), (True, BACKOFF_AFTER_BREAK)])
def test_a_backoff_lasts_until_enough_requests_have_gone_as_forecast(broke, requests):
    account, held = Account().after(Balance(1, 1), surprising=True, broke=broke), []
    for _ in range(requests + 1):
        held.append(account.backoff > 0)
        account = account.after(Balance(1, 1))
    assert held == [True] * requests + [False]


def test_our_own_tools_few_tokens_do_not_put_a_conversation_behind():
    assert [Account(direct=1000, sent=sent).is_behind for sent in (900, 1010, 1030)] == [False, False, True]
