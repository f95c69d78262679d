import os
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support.folding import Session, folded, parsed, texts
from tests.support.histories import TOOLS, opening, prose, requests_of, run, step, user
from trimtab.rewrite.context_tools.recall import text_behind
from trimtab.rewrite.draft import results
from trimtab.rewrite.excerpt.select import Excerpt
from trimtab.rewrite.view import Form

KEEP_ONE = "cache: {breaks: always}\nresults: {keep_last: 1}\n"

IN_PLACE = "history: {blocks: off}\n"


def log(number, lines=60):
    return re.sub(r"item_\S+", "waits", prose(number, lines))


def commands(count, start=0, lines=60):
    return [message for n in range(start, start + count) for message in command(n, f"make part{n}", log(n, lines))]


def command(number, line, output):
    return step(number, output, name="run_command", arguments={"command": line})


def replayed(messages, policy="", **options):
    live = Session()
    return [folded(sent, policy, tools=TOOLS, session=live, **options) for sent in requests_of(messages)]


def cost_ratios(messages):
    """After each step but the first."""
    folded(messages, tools=TOOLS, session=(live := Session()))
    first = live.balances[1]
    return [(each.sent - first.sent) / (each.direct - first.direct) for each in live.balances[2:]]


def cleared(state):
    return [slot for slot in state.slots if slot.form is Form.CLEARED]


def test_a_long_run_breaks_rarely_and_costs_far_less():
    states = replayed(opening() + commands(60))
    changed = [texts(after)[: len(before.slots)] != texts(before) for before, after in pairwise(states)]
    assert changed == [bool(state.broke) for state in states[1:]]
    assert 3 <= sum(changed) <= 12
    assert cost_ratios(opening() + commands(60))[-1] < 0.6


def test_a_run_that_ends_soon_after_its_first_break_loses_little():
    ratios = cost_ratios(opening() + commands(22))
    assert max(ratios) < 1.1 and ratios[-1] < 1


def test_small_reads_are_not_cleared_for_their_count():
    history = opening() + commands(12, lines=20)
    assert texts(folded(history)) == [message["content"] for message in history]


def test_a_local_servers_cache_is_left_alone():
    assert not cleared(folded(opening() + commands(40), tools=TOOLS, local=True))


@pytest.mark.parametrize(("policy", "age"), [("", 2), ("extends: aggressive", 1), ("results: {min_age: 0}", 1)])
def test_the_newest_results_stay(policy, age):
    states = replayed(opening() + commands(20, lines=200), policy + "\n" + IN_PLACE)
    assert min(state.step - slot.step for state in states for slot in cleared(state)) == age


def test_keep_last_counts_results_but_spares_the_whole_newest_step():
    history = opening() + commands(3) + step(3, log(3), log(4), log(5))
    assert len(cleared(folded(history, KEEP_ONE))) == 3
    assert len(cleared(folded(history, "cache: {breaks: always}\nresults: {keep_last: 5}"))) == 1


def test_a_mark_names_the_tool_the_size_and_a_ref_that_gives_the_text_back():
    history = opening() + commands(2)
    (slot,) = cleared(folded(history, KEEP_ONE, tools=TOOLS))
    mark = re.match(r"\[run_command: (\d+) tokens cleared ref=([\w-]+) don't guess\]\n", slot.body)
    assert int(mark[1]) == slot.original.tokens
    assert text_behind(mark[2], parsed({"messages": history}).conversation.messages) == log(0)


def test_rules_from_the_user_and_from_a_named_tool_outlast_clearing():
    rule, skill = "Leave billing/ alone. " + log(98), log(99)
    history = [*opening(), *step(99, skill, name="load_skill"), user(rule), *commands(40)]
    state = folded(history, IN_PLACE + "results: {never_clear: [load_*]}", tools=TOOLS)
    assert len(cleared(state)) > 20 and {rule, skill} <= set(texts(state))


@pytest.mark.parametrize(
    ("line", "again", "stays"),
    [("make docs", log(90), True), ("cat a.log", log(91), True), ("make docs", log(91), False)],
)
def test_what_is_fetched_again_stays_but_a_rerun_with_new_output_does_not(line, again, stays):
    history = opening() + command(90, line, log(90)) + commands(2) + command(91, line, again) + commands(2, start=2)
    states = replayed(history, KEEP_ONE)
    assert (again in texts(states[-1])) is stays
    assert sum(state.repeats for state in states) == stays


@pytest.mark.parametrize("policy", ["", "cache: {breaks: always}", "extends: aggressive"])
def test_no_pointer_outlives_its_target(policy):
    history = opening() + [m for n in range(30) for m in command(n, f"make part{n}", log(n // 3, 120))]
    states = replayed(history, policy)
    for state in states:
        whole = {slot.ref for slot in state.slots if slot.form is Form.WHOLE}
        assert all(whole.issuperset(slot.points_at) for slot in state.slots)
    assert cleared(states[-1]) and any(slot.points_at for state in states for slot in state.slots)


def test_of_two_results_with_one_path_only_the_later_digest_keeps_it():
    both = step(0, *(f"building\nwrote (out/app_bundle.tar) v{n}\n{log(n, 20)}" for n in range(2)))
    older, newer = cleared(folded(opening() + both + commands(1, start=2), KEEP_ONE))
    assert "app_bundle" in newer.body and "app_bundle" not in older.body


def test_code_that_the_model_wrote_is_not_kept_again_in_a_digest():
    line = 'total_due = price_of(order, "net")'
    shown = command(1, "make show", f"{line}\n{log(1, 20)}") + commands(1, start=2)
    written = step(0, "ok", name="write_file", arguments={"text": f"import os\n{line}\n"})
    assert line in cleared(folded(opening() + shown, KEEP_ONE))[0].body
    assert line not in cleared(folded(opening() + written + shown, KEEP_ONE))[0].body


def test_a_small_share_keeps_about_that_and_the_total():
    rows = [f"{prose(n, 100)}\nTotal: {4000 + n} orders\n{prose(100 + n, 100)}" for n in range(8)]
    history = opening() + [m for n, text in enumerate(rows) for m in step(n, text, name="list_orders")]
    slots = cleared(folded(history, "cache: {breaks: always}\nresults: {digest_share: 0.05}", tools=TOOLS))
    assert len(slots) >= 4
    for slot in slots:
        assert f"Total: {3999 + slot.step} orders" in slot.body and slot.tokens < 0.07 * slot.original.tokens


def test_a_result_whose_digest_would_not_pay_is_digested_once(monkeypatch):
    seen = []

    def keeping_all(text, *_):
        seen.append(text)
        return Excerpt(text, 0.0)

    monkeypatch.setattr("trimtab.rewrite.write.result.excerpt", keeping_all)
    assert not cleared(folded(opening() + commands(30)))
    assert seen and len(seen) == len(set(seen))


def test_what_is_remembered_of_an_endless_run_is_bounded(monkeypatch):
    monkeypatch.setattr(results, "MAX_REMEMBERED", 200)
    talk = [m for n in range(60) for m in step(n, log(n), text=prose(n, 10))]
    state = folded(opening() + talk, KEEP_ONE)
    memo = state.memo(results._LastingText)
    assert len(cleared(state)) == 59 and len(memo.visible) + len(memo.spoken) < 300


def test_a_resumed_fold_and_another_process_give_the_same_bytes():
    script = (
        "from tests.support.folding import *; from tests.support.histories import *;"
        "print(texts(folded(run(80), tools=TOOLS)))"
    )
    env = {**os.environ, "PYTHONHASHSEED": "7"}
    there = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2], env=env, text=True)
    here = replayed(run(80))[-1]
    assert any(slot.members for slot in here.slots) and there.strip() == str(texts(here))
