import json
import os
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support.folding import Session, facts_of, parsed
from tests.support.histories import assistant, prose, step, tool, user
from trimtab.conversation.checks import check_promises
from trimtab.conversation.model import Conversation
from trimtab.conversation.steps import step_ends
from trimtab.engine.learning import lessons_from
from trimtab.rewrite.agent_stats import AgentStats
from trimtab.rewrite.apply import apply
from trimtab.rewrite.decide import decide_after
from trimtab.rewrite.edits import Change, Hide, OwnCall, Send

BOILERPLATE = "Needs a workspace slug, a project handle, a paging cursor and an access scope. " * 10
NO_SEARCH = "own_tools: [recall]\n"
BRIEFING = "You work at a library. Members borrow, renew and return books, and pay a fine when a loan is overdue."
LIBRARY = [
    tool("borrow_book", "Lend a book to a member, which starts a loan.", member="string", book="string"),
    tool("renew_loan", "Extend a member's loan of a book.", member="string", loan="string"),
    tool("pay_fine", "Take a member's fine for an overdue loan.", member="string", loan="string"),
    tool("shelf_of", "Where a book stands.", book="string"),
]


def catalogue(count=80):
    """Each has about 220 tokens, and a subject of its own."""
    return [tool(f"sync_item{n}", f"Synchronises subject{n}. {BOILERPLATE}", slug="string") for n in range(count)]


def system(text=BRIEFING):
    return {"role": "system", "content": text}


def stats(runs=20, steps=12, missed=0, **tools):
    return AgentStats(runs, (runs,) * (1 + steps // 3), tuple(tools.items()), missed_calls=missed)


def roaming(runs=40, **options):
    """Every run called another tool."""
    return stats(runs, **options, **{f"sync_item{n}": 1 for n in range(runs)})


def walk(messages, tools, policy="", *, known=None, limit=None, local=False, searches=(), **fields):
    """The state after each step. The `searches` and any `tool_choice` belong to the last."""
    whole = parsed({"messages": messages, "tools": tools, **fields}).conversation
    live, facts = Session(known), facts_of(whole, policy, limit, local)
    for end in step_ends(whole.messages)[:-1]:
        live.step(end, replace(facts, conversation=replace(whole, chosen_tools=frozenset())))
    states, sent = [*live.views, live.advance(facts)], live.sent
    for query in searches:
        call = OwnCall("context_find_tools", json.dumps({"query": query}), "own")
        decided = decide_after(Hide(b"{}", "", (call,)), sent, facts)
        assert not decided.failures
        states[-1], sent = decided.view, apply([Change((Send(),))], decided.view, whole)
    check_promises(whole, states[-1].prompt())
    return states


def names(state):
    return [offer.tool.name for offer in state.offers]


def theirs(state):
    return [offer.tool.name for offer in state.offers if offer.source is not None]


def offered(*arguments, **options):
    return theirs(walk(*arguments, **options)[-1])


def chat(*requests, answer="Done."):
    return [message for request in requests for message in (user(request), assistant(answer))][:-1]


def only_grew(states):
    return all(names(after)[: len(before.offers)] == names(before) for before, after in pairwise(states))


class TestWhetherToPrune:
    def test_a_catalogue_is_cut_to_what_matches_and_a_search_joins_it(self):
        (state,) = walk([user("Look at subject7.")], catalogue())
        assert theirs(state) == ["sync_item7"]
        assert "context_find_tools" in names(state)

    @pytest.mark.parametrize(
        ("count", "policy", "options"),
        [
            (25, "", {}),
            (80, "", {"local": True}),
            (80, NO_SEARCH, {}),
            (80, "", {"n": 2}),
            (80, "tools: {max: off}", {}),
            (80, "tools: {max: 80}", {}),
            (80, "tools: {always: ['sync_*']}", {}),
        ],
    )
    def test_the_list_stays_whole_where_pruning_cannot_pay_or_be_undone(self, count, policy, options):
        (state,) = walk([user("Look at subject7.")], catalogue(count), policy, **options)
        assert [name for name in names(state) if name != "context_recall"] == [f"sync_item{n}" for n in range(count)]

    def test_with_no_clue_at_all_nothing_is_pruned(self):
        assert len(offered([user("Hello!")], catalogue())) == 80

    def test_a_large_set_that_is_all_the_agents_own_stays_whole(self):
        duties = [" ".join(f"duty{n}x{part}" for part in range(50)) for n in range(80)]
        tools = [tool(f"perform_{n}", duty) for n, duty in enumerate(duties)]
        assert len(offered([system("\n".join(duties)), user("Hello!")], tools)) == 80
        assert len(offered([system(duties[0]), user("Hello!")], tools)) < 40

    def test_short_runs_do_not_lose_a_long_cached_system_prompt_to_save_a_few_tools(self):
        messages = [system(prose(1, 400)), user("Look at subject7.")]
        assert len(offered(messages, catalogue(), known=roaming(steps=1))) == 80
        assert len(offered(messages, catalogue(), known=roaming(steps=12))) < 20
        assert offered(messages, catalogue(), known=stats(500, steps=1, sync_item7=500)) == ["sync_item7"]


class TestWhatAnAgentIsOffered:
    def test_a_new_agent_has_the_tools_that_resemble_its_system_prompt(self):
        got = offered([system(), user("Hello!")], catalogue() + LIBRARY)
        assert {"borrow_book", "renew_loan", "pay_fine", "shelf_of"} <= set(got)
        assert len(got) < 40

    def test_a_new_agent_has_the_tool_that_is_unlike_the_catalogue(self):
        assert "sh" in offered([system("Be helpful."), user("Hello!")], [*catalogue(), tool("sh", "Runs a program.")])

    def test_a_tool_that_the_system_prompt_names_is_offered(self):
        messages = [system("Always begin with sync_item70. Use `ping`; never poke."), user("Hello!")]
        tools = [*catalogue(), tool("ping", BOILERPLATE), tool("poke", BOILERPLATE)]
        assert offered(messages, tools, known=stats(sync_item1=20)) == ["sync_item1", "sync_item70", "ping"]

    def test_a_settled_agent_has_its_tools_and_their_kin_in_one_order(self):
        tools = LIBRARY + catalogue()
        first = walk([system(), user("Renew my loan.")], tools, known=stats(renew_loan=20, borrow_book=9))
        other = walk([system(), user(f"Fix {BOILERPLATE}")], tools, known=stats(30, borrow_book=29, renew_loan=21))
        assert first[0].offers == other[0].offers
        assert theirs(first[0]) == ["borrow_book", "renew_loan", "pay_fine", "shelf_of"]
        assert not first[0].pruning.varies

    def test_a_settled_agent_keeps_a_tool_that_it_seldom_calls(self):
        assert "sync_item9" in offered([user("Hi")], LIBRARY + catalogue(), known=stats(renew_loan=20, sync_item9=1))

    def test_an_agent_whose_runs_all_differ_does_not_collect_tools(self):
        (state,) = walk([user("Look at subject7, subject8.")], catalogue(), known=roaming())
        assert {"sync_item7", "sync_item8"} <= set(theirs(state))
        assert len(theirs(state)) < 15
        assert state.pruning.varies

    def test_an_agent_that_calls_nothing_settles_too(self):
        messages = chat("Hello!", "subject7, subject8 and subject9", "Run sync_item4.")
        assert [theirs(state) for state in walk(messages, catalogue(), known=stats())] == [[], [], ["sync_item4"]]

    def test_an_agent_that_keeps_missing_tools_is_not_settled(self):
        messages = [user(" ".join(f"subject{n}" for n in range(10, 16)))]
        assert offered(messages, catalogue(), known=stats(sync_item1=20)) == ["sync_item1"]
        assert "sync_item12" in offered(messages, catalogue(), known=stats(missed=6, sync_item1=20))

    def test_of_equal_matches_the_tool_that_was_called_before_wins(self):
        known = stats(4, sync_item5=1, sync_item60=1)
        assert offered([user("subject50 subject60")], catalogue(), "tools: {max: 1}", known=known) == ["sync_item60"]

    def test_an_unsure_ranking_is_hedged_with_the_tools_called_before(self):
        tools = [*catalogue(), tool("get_weather", "The weather forecast for a city.")]
        assert "sync_item0" in offered([user("Wie spät ist es?")], tools, known=roaming())
        sure = [user("The weather forecast for my city?")]
        assert offered(sure, tools, known=roaming()) == ["get_weather"]
        assert "sync_item0" in offered(sure, tools, known=roaming(missed=20))

    @pytest.mark.parametrize(
        ("description", "asked"),
        [
            ("Возвращает прогноз погоды для города.", "Какая погода в Казани?"),
            ("查询城市的天气预报", "北京明天天气怎么样"),
        ],
    )
    def test_any_script_is_ranked(self, description, asked):
        others = [tool("f2", "Отправляет письмо."), tool("f3", "发送电子邮件")]
        assert offered([user(asked)], [*catalogue(), tool("f1", description), *others]) == ["f1"]

    def test_nested_parameters_are_ranked(self):
        nested = tool("f1")
        nested["function"]["parameters"]["properties"] = {"rows": {"items": {"properties": {"postcode": {}}}}}
        assert offered([user("Change the postcode.")], [*catalogue(), nested]) == ["f1"]

    @pytest.mark.parametrize(
        "last",
        [
            tool("final_answer"),
            tool("final_result_Invoice"),
            tool("attempt_completion"),
            tool("wrap_up", "Call this when the task is complete."),
            tool("reply", "The final response, which ends this conversation."),
            tool("ContactCard", "A person's details."),
        ],
        ids=lambda last: last["function"]["name"],
    )
    def test_the_finishing_tool_stays(self, last):
        tools = [*catalogue(), tool("stop_server"), tool("submit_order"), last]
        got = offered([user("Look at subject7.")], tools, tool_choice="required")
        assert set(got) == {"sync_item7", last["function"]["name"]}


class TestLaterSteps:
    def test_the_tool_that_tool_choice_names_is_offered(self):
        choice = {"type": "function", "function": {"name": "sync_item33"}}
        for policy in ("", "tools: {max: 1}", "tools: {never: ['sync_item3*']}"):
            assert "sync_item33" in offered(chat("subject7", "subject8"), catalogue(), policy, tool_choice=choice)
        assert offered([user("subject7")], catalogue(), "tools: {max: 1}", tool_choice=choice) == ["sync_item33"]

    @pytest.mark.parametrize("policy", ["tools: {max: 0}", NO_SEARCH + "tools: {max: 0}", "tools: {never: ['*']}"])
    def test_a_required_call_always_has_a_tool(self, policy):
        assert walk([user("Hello!")], catalogue(), policy, tool_choice="required")[0].offers

    @pytest.mark.parametrize("known", [None, roaming(), stats(sync_item1=20)])
    def test_a_called_tool_stays_and_a_message_with_no_signal_changes_nothing(self, known):
        messages = [user("subject7"), *step(0, "ok", name="sync_item50"), assistant("More?"), user("yes, go on")]
        *_, before, after = walk(messages, catalogue(), known=known)
        assert "sync_item50" in theirs(after)
        assert after.offers == before.offers

    def test_new_subjects_join_at_the_end_and_each_counts_as_a_break(self):
        states = walk(chat(*(f"Look at subject{n}." for n in (60, 5, 33, 5, 70))), catalogue())
        assert only_grew(states)
        assert {"sync_item60", "sync_item5", "sync_item33", "sync_item70"} <= set(theirs(states[-1]))
        for before, after in pairwise(states):
            assert after.broke == ("" if after.offers == before.offers else "tools")

    def test_a_settled_agent_grows_only_for_a_clear_request(self):
        tools = [*LIBRARY, *catalogue(), tool("get_weather", "The forecast for a city.")]
        messages = [system(), *chat("Hi", "Renew my loan, I am out of the city.", "What is the weather like?")]
        first, second, third = walk(messages, tools, known=stats(renew_loan=20))
        assert first.offers == second.offers
        assert theirs(third) == [*theirs(first), "get_weather"]

    def test_a_guess_is_not_worth_breaking_a_long_history(self):
        for lines, grows in ((1, True), (2000, False)):
            messages = [user(f"subject7\n{prose(1, lines)}"), assistant("Done."), user("subject70")]
            assert ("sync_item70" in offered(messages, catalogue(), known=roaming())) == grows

    def test_once_breaks_have_cost_more_than_was_saved_the_next_is_the_last(self):
        messages = [user(f"subject7\n{prose(1, 2000)}"), *step(0, "ok", name="sync_item50")]
        states = walk([*messages, *step(1, "ok", name="sync_item51")], catalogue())
        assert [len(theirs(state)) for state in states] == [1, 2, 80]
        assert only_grew(states)


class TestLimits:
    @pytest.mark.parametrize("policy", ["", NO_SEARCH])
    def test_max_caps_every_step(self, policy):
        requests = [" ".join(f"subject{n + more}" for more in range(8)) for n in (0, 20, 40)]
        states = walk(chat(*requests), catalogue(), policy + "tools: {max: 5, always: [sync_item79]}")
        assert all(len(theirs(state)) == 5 and "sync_item79" in theirs(state) for state in states)

    def test_always_and_called_tools_may_pass_max(self):
        messages = [user("subject7"), *step(0, "ok", name="sync_item50")]
        got = offered(messages, catalogue(), "tools: {max: 2, always: ['sync_item[123]']}")
        assert got == ["sync_item1", "sync_item2", "sync_item3", "sync_item50"]

    def test_without_a_search_the_cap_is_filled_and_makes_way_for_a_new_subject(self):
        first, second, third = walk(chat("subject7", "go on", "subject70"), catalogue(), NO_SEARCH + "tools: {max: 4}")
        assert theirs(first) == theirs(second) == ["sync_item7", "sync_item0", "sync_item1", "sync_item2"]
        assert theirs(third) == ["sync_item7", "sync_item0", "sync_item1", "sync_item70"]

    @pytest.mark.parametrize("count", [10, 80])
    def test_never_holds_against_requests_calls_habits_and_searches(self, count):
        messages = [user("sync_item7 subject7 subject8"), *step(0, "ok", name="sync_item7")]
        options = {"known": stats(sync_item7=20, sync_item8=20), "searches": ["sync_item7"]}
        got = offered(messages, catalogue(count), "tools: {never: [sync_item7]}", **options)
        assert "sync_item8" in got
        assert "sync_item7" not in got

    def test_the_list_never_passes_128_with_ours(self):
        messages = chat(*(" ".join(f"subject{20 * turn + n}" for n in range(20)) for turn in range(9)))
        states = walk(messages, catalogue(300), searches=["subject299"])
        assert 120 < max(len(state.offers) for state in states) <= 128
        assert "sync_item299" in theirs(states[-1])

    def test_called_tools_give_way_at_128_oldest_first(self):
        calls = [message for n in range(130) for message in step(n, "ok", name=f"sync_item{n}")]
        last = walk([user("subject0"), *calls], catalogue(300))[-1]
        assert len(last.offers) <= 128
        assert theirs(last) == [f"sync_item{n}" for n in range(6, 130)]

    def test_ours_do_not_join_a_list_that_is_full(self):
        known = AgentStats(runs=5, runs_cut=5)
        for count, own in ((127, ("recall",)), (128, ())):
            assert walk([user("Hi")], catalogue(count), "tools: {max: off}", known=known)[0].own_tools == [
                f"context_{job}" for job in own
            ]


class TestSearch:
    def search(self, query):
        *_, state = walk([user("subject7")], catalogue(), searches=[query])
        return state, state.slots[-1].body

    @pytest.mark.parametrize("query", ["subject41", "`sync_item41`"])
    def test_what_is_found_joins_at_the_end(self, query):
        state, answer = self.search(query)
        assert answer.startswith("Now available: sync_item41")
        assert names(state)[:3] == ["context_find_tools", "sync_item7", "sync_item41"]

    def test_a_listed_tool_is_pointed_out(self):
        assert self.search("subject7")[1].startswith("Already listed: sync_item7")

    def test_with_no_match_the_model_is_told_the_names(self):
        state, answer = self.search("погода")
        assert theirs(state) == ["sync_item7"]
        assert "sync_item79" in answer

    def test_the_search_says_what_kinds_of_tool_are_hidden(self):
        tools = [tool(f"get_{kind}_{n}", BOILERPLATE) for kind in ("invoice", "calendar") for n in range(40)]
        (state,) = walk([user("Hi")], tools + LIBRARY[1:2], known=stats(renew_loan=20))
        assert state.offers[1].tool.description.endswith("They cover: invoice, calendar.")

    def test_a_found_tool_that_is_called_counts_as_a_miss(self):
        conversation = Conversation([], parsed({"messages": [user("x")], "tools": catalogue()}).conversation.toolset)
        assert lessons_from(self.search("subject41")[0], conversation, ["sync_item41"])["missed"] == 1


class TestSmallWindow:
    @pytest.mark.parametrize("policy", ["", NO_SEARCH])
    def test_the_list_is_cut_once_and_keeps_the_agents_tools(self, policy):
        steps = [message for n in range(30) for message in step(n, prose(n, 40), name="renew_loan")]
        messages = [system(), user("Renew my loans."), *steps]
        states = walk(messages, catalogue() + LIBRARY, policy, limit=5000, local=True)
        assert all(state.tokens <= 5000 for state in states)
        assert all(theirs(state) == theirs(states[0]) for state in states)
        assert {"borrow_book", "renew_loan", "pay_fine"} <= set(theirs(states[0]))

    def test_a_new_subject_gets_its_tool(self):
        states = walk(chat("subject7", "subject70"), catalogue(), limit=3000, local=True)
        assert [theirs(state) for state in states] == [["sync_item7"], ["sync_item7", "sync_item70"]]

    def test_called_tools_stay_while_anything_else_can_go_and_then_go_before_a_refusal(self):
        calls = [message for n in range(20) for message in step(n, prose(n, 10), name=f"sync_item{n}")]
        states = walk([user("subject0"), *calls], catalogue(), limit=3000, local=True)
        assert theirs(states[9]) == [f"sync_item{n}" for n in range(9)]
        assert all(state.tokens <= 3000 for state in states)
        assert "sync_item19" in theirs(states[-1])
        assert "sync_item0" not in theirs(states[-1])


def sample_lists():
    messages = [system(), *chat("Renew subject3 and subject9.", "A paging cursor, please.")]
    runs = [walk(messages, catalogue() + LIBRARY, known=known) for known in (None, roaming(missed=20))]
    return repr([[offer.tool.rendered() for offer in states[-1].offers] for states in runs])


def test_another_process_offers_the_same_bytes():
    program = "from tests.rewrite.test_prune import sample_lists; print(sample_lists())"
    env, root = {**os.environ, "PYTHONHASHSEED": "7"}, Path(__file__).parents[2]
    other = subprocess.run([sys.executable, "-c", program], env=env, cwd=root, capture_output=True, check=True)
    assert other.stdout.decode().strip() == sample_lists()


def test_the_tools_for_running_and_reading_are_the_last_to_go():
    extras = [tool(f"Invoice{n}", f"Mends the rounding of invoices. {BOILERPLATE * 3}") for n in range(12)]
    tools = [tool("Bash", BOILERPLATE * 4), tool("Read", BOILERPLATE * 4), *extras]
    messages = [user("Mend the rounding of invoices.")]
    for policy, limit in (("", 2600), ("tools: {max: 2}", None)):
        assert offered(messages, tools, policy, limit=limit) == ["Bash", "Read"]
