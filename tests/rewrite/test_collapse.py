import json

import pytest

from tests.support.folding import folded, parsed, texts
from tests.support.histories import TOOLS, assistant, opening, prose, run, step, tool, user
from trimtab.conversation.model import Role
from trimtab.dialects.base import Overrides

KEEP_TWO = "cache: {breaks: always}\nhistory: {keep_last: 2}\n"


def rounds(count, start=0, lines=30, **options):
    return [
        message for number in range(start, start + count) for message in step(number, prose(number, lines), **options)
    ]


def test_parallel_calls_stay_or_go_with_all_their_results_at_every_budget():
    history = opening() + [message for n in range(4) for message in step(n, *(prose(3 * n + k, 8) for k in range(3)))]
    shapes = set()
    for limit in range(250, 2400, 25):
        messages = [slot.entry.message for slot in folded(history, limit=limit, tools=TOOLS).slots][2:]
        assert [message.role for message in messages] == [Role.ASSISTANT, *[Role.RESULT] * 3] * (len(messages) // 4)
        shapes.add(len(messages) // 4)
    assert shapes >= {1, 2, 4}


@pytest.mark.parametrize("call_id", ["call_0", None])
def test_a_new_result_is_not_taken_for_an_old_one_with_the_same_id(call_id):
    history = opening() + rounds(10, call_id="call_0")
    for message in [] if call_id else history:
        message.pop("tool_call_id", None)
        for call in message.get("tool_calls", []):
            del call["id"]
    shown = texts(folded(history, "cache: {breaks: always}\nresults: {keep_last: 1}", tools=TOOLS))
    assert shown[-1] == prose(9, 30) and "ref=" in shown[-3]


def test_unknown_fields_of_a_kept_turn_survive_a_rewrite_elsewhere():
    history = run(6)
    history[-2] |= {"reasoning_content": "hm", "thinking": "so", "vendor": {"big": 2**70}}
    history[-2]["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "c2ln"}}
    request = parsed({"messages": history, "tools": TOOLS, "vendor_flag": [1]})
    sent = json.loads(request.render(folded(history, limit=1500, tools=TOOLS).prompt(), Overrides()))
    assert len(sent["messages"]) < len(history)
    assert (sent["messages"][-2], sent["vendor_flag"]) == (history[-2], [1])


def test_the_latest_request_stays_in_order_and_the_task_does_not_look_unanswered():
    history = [*opening("Rename the module"), *rounds(3), assistant("Renamed."), user("now add a test"), *rounds(30, 3)]
    shown = texts(folded(history, limit=2000, tools=TOOLS))
    assert shown[1].startswith("Rename the module\n\n[") and "folded" in shown[1]
    assert shown[2:4] == ["Renamed.", "now add a test"]


def test_a_rule_and_a_protected_result_outlast_forty_rounds():
    rules = "Skill: run the linter before each commit.\n" + prose(99, 12)
    history = [*opening(), assistant("On it."), user("leave `billing/` alone"), *step(0, rules, name="load_skill")]
    history += [*rounds(20, 1), assistant("Half done."), user("Go on."), *rounds(20, 21)]
    state = folded(history, "results: {never_clear: ['load_*']}", 3000, [*TOOLS, tool("load_skill")])
    shown = "\n".join(texts(state))
    assert "leave `billing/` alone" in shown and rules in shown and prose(5, 30) not in shown


def test_a_rule_outlasts_older_and_newer_small_talk():
    history = opening()
    for number in range(120):
        history += [
            assistant(prose(number, 3)),
            user("Never quote prices in dollars." if number == 9 else prose(-number, 2)),
        ]
    shown = "\n".join(texts(folded(history, limit=2000, tools=TOOLS)))
    assert "Never quote prices in dollars." in shown and "more not shown" in shown


def test_a_call_too_large_to_keep_goes_whole_and_takes_no_mark():
    history = opening() + step(0, "written", name="write_file", arguments={"content": prose(1, 300)})
    state = folded(history, limit=1000, tools=TOOLS)
    assert [slot.entry.message.role for slot in state.slots] == [Role.SYSTEM, Role.USER]
    assert "write_file" in texts(state)[1] and state.tokens <= 1000


def test_the_block_keeps_its_layers_in_one_order():
    todo = {"todos": [{"content": "ship it", "status": "pending"}]}
    history = [
        *opening(),
        *step(0, "Loaded 4,812 rows\n" + prose(0, 30)),
        assistant("Loaded."),
        user("Use metric units."),
    ]
    history += [*step(1, "ok", name="todo_write", arguments=todo), *step(2, "Error: no such table", name="run_sql")]
    history += [assistant("It failed."), user("Try again."), *rounds(4, 3)]
    recap = next(slot.recap for slot in folded(history, KEEP_TWO, tools=TOOLS).slots if slot.recap)
    places = [recap.index(text) for text in ("ref=", "Use metric units.", "ship it", "run_sql", "4,812 rows")]
    assert places == sorted(places)


def test_with_the_summary_off_the_block_holds_only_the_mark_and_the_users_words():
    history = [*run(2), assistant("Done."), user("Use metric units."), assistant("Yes."), user("Go on."), *rounds(4, 2)]
    state = folded(history, "cache: {breaks: always}\nhistory: {keep_last: 2, summary: off}", tools=TOOLS)
    recap = next(slot.recap for slot in state.slots if slot.recap)
    assert "Use metric units." in recap and "read_file" not in recap


def test_with_no_user_message_the_block_is_a_user_message_and_not_a_second_system_one():
    state = folded(opening()[:1] + rounds(8), KEEP_TWO, tools=TOOLS)
    assert [slot.entry.message.role for slot in state.slots[:3]] == [Role.SYSTEM, Role.USER, Role.ASSISTANT]


def test_after_a_clients_own_compaction_the_first_answer_is_kept_as_the_task():
    history = [*opening("What did we do so far?"), assistant("Goal: port the parser."), user("Continue."), *rounds(20)]
    assert texts(folded(history, limit=2000, tools=TOOLS))[2] == "Goal: port the parser."


def observed(number, output):
    return [assistant(f"Thought: look.\n<code>\nprint(read({number}))\n</code>"), user(f"Observation:\n{output}")]


def test_a_follow_up_joined_onto_an_observation_survives_word_for_word():
    _, last = observed(0, prose(0, 80) + "\nNew task:\nNow chart it in French.")
    history = [*opening(), assistant("Thought: done.\n<code>\nfinal_answer(7)\n</code>"), last]
    for count in (3, 25):
        steps = [message for number in range(1, count) for message in observed(number, prose(number, 40))]
        shown = "\n".join(texts(folded(history + steps, limit=2000)))
        assert "Now chart it in French." in shown and prose(0, 80) not in shown


def test_a_persons_long_reply_to_a_code_sample_is_no_observation():
    history = opening("Write a sorter.")
    for number in range(8):
        history += [
            assistant("Here:\n```python\nsorted(items)\n```"),
            user(f"Please also cover these:\n{prose(number, 60)}"),
        ]
    assert not any(slot.entry.edited for slot in folded(history, "extends: aggressive\ncache: {breaks: always}").slots)


def test_a_later_user_message_loses_its_middle_before_we_refuse():
    shown = texts(folded([*opening(), assistant("Send it."), user(f"Start.\n{prose(1, 900)}\nEnd?")], limit=1500))[-1]
    assert shown.startswith("Start.") and "End?" in shown and "cut here" in shown


def test_the_models_own_turn_goes_before_a_word_of_the_users_request():
    request = "Write this down: " + prose(1, 50)
    history = [*opening(), assistant("Ready."), user(request), *step(0, "ok", arguments={"content": prose(2, 40)})]
    assert texts(folded(history, limit=1300, tools=TOOLS))[-1].startswith(request)


def test_a_task_that_follows_a_greeting_is_the_task():
    history = [opening()[0], assistant("Hi! How can I help?"), user("Remember PELICAN-7.")]
    for number in range(40):
        history += [assistant(prose(number, 8)), user(prose(100 + number, 4))]
    assert texts(folded(history, limit=3000, tools=TOOLS))[2].startswith("Remember PELICAN-7.")


@pytest.mark.parametrize("words", ["Good. {}", "Error: no such column. {}", "<user_query>{}</user_query>"])
def test_a_persons_rule_after_a_code_block_outlasts_folding(words):
    history = [{"role": "system", "content": "You help with the transactions database. Use ```sql blocks."}]
    history += [
        user("List the users."),
        assistant("```sql\nselect 1;\n```"),
        user("Thanks."),
        assistant("```sql\nselect 2;\n```"),
    ]
    history.append(user(words.format(f"{prose(500, 2)}\nNever touch BILLING.")))
    for number in range(14):
        history += [assistant(prose(number, 25)), user(f"Go on {number}.")]
    assert "Never touch BILLING." in "\n".join(texts(folded(history, limit=3000)))


def test_bare_output_is_a_result_where_the_system_prompt_says_that_commands_are_run():
    history = [{"role": "system", "content": "Give one ```bash block. It will be executed."}, user("Tidy up.")]
    for number in range(4):
        history += [assistant(f"```bash\ncat file{number}\n```"), user(prose(number, 60))]
    assert "cleared" in texts(folded(history, "cache: {breaks: always}\nresults: {keep_last: 1}"))[3]


def test_an_older_instruction_never_follows_the_latest():
    history = [*opening(), assistant("Yes."), user("Use TABS."), assistant("Done."), user("No, SPACES."), *rounds(40)]
    shown = "\n".join(texts(folded(history, limit=3000, tools=TOOLS)))
    assert shown.index("TABS") < shown.index("SPACES")


def test_a_task_that_a_finishing_call_ended_keeps_that_call():
    history = [*opening(), *step(90, "Accepted.", name="final_result"), user("Now add a test."), *rounds(40)]
    assert texts(folded(history, limit=3000, tools=TOOLS))[3:5] == ["Accepted.", "Now add a test."]


def test_a_large_protected_result_stays_whole_while_other_steps_can_go():
    history = [*opening(), *step(99, prose(700, 200), name="load_skill"), *rounds(60, lines=20)]
    assert prose(700, 200) in texts(folded(history, "results: {never_clear: [load_skill]}", 7000, TOOLS))[1]


@pytest.mark.parametrize(
    ("policy", "tools", "limit"), [("", [], 1500), ("own_tools: []", TOOLS, 1500), ("", TOOLS, 220)]
)
def test_no_mark_shows_a_reference_that_no_tool_can_follow(policy, tools, limit):
    state = folded([*opening(), *rounds(12), *step(12, prose(12, 400))], policy, limit, tools)
    shown = "\n".join(texts(state))
    assert not state.own_tools and "folded" in shown and "cut here" in shown and "ref=" not in shown
