import pytest

from tests.support.traces import calls_run, requests_of, written
from trimtab.traces.records import read_records
from trimtab.traces.runs import runs_of

BOOKS, MAPS = calls_run("Count the books.", 5), calls_run("Count the maps.", 3)
LOG = requests_of(BOOKS)


@pytest.fixture
def runs(tmp_path):
    return lambda lines: runs_of(read_records(written(tmp_path, lines), pytest.fail))


def sizes(run):
    return [len(step.conversation.messages) for step in run.steps]


def with_replies(run):
    return [run | {"messages": run["messages"][: len(request["messages"]) + 1]} for request in requests_of(run)]


SAME_RUN = {
    "whole": [BOOKS],
    "its last request": LOG[-1:],
    "a log": LOG,
    "a log, newest first": LOG[::-1],
    "a log that starts late": LOG[3:],
    "a log with gaps": [LOG[0], LOG[2], LOG[5]],
    "a log with the replies": with_replies(BOOKS),
    "a log and then the whole": [*LOG[:-1], BOOKS],
}


@pytest.mark.parametrize("lines", SAME_RUN.values(), ids=list(SAME_RUN))
def test_each_request_is_replayed_once(runs, lines):
    [run] = runs(lines)
    assert sizes(run) == [2, 4, 6, 8, 10, 12]
    assert [step.reply.calls[0].id for step in run.steps[:-1]] == [f"call_{number}" for number in range(5)]


def test_interleaved_conversations_come_apart(runs):
    lines = [line for pair in zip(LOG, requests_of(MAPS), strict=False) for line in pair] + LOG[4:]
    assert [(run.task, len(run.steps)) for run in runs(lines)] == [("Count the books.", 6), ("Count the maps.", 4)]


def test_runs_of_one_task_under_two_system_prompts_stay_apart(runs):
    other = requests_of(calls_run("Count the books.", 5, system="You are a librarian."))
    lines = [LOG[0], other[0], *other[1:], *LOG[1:]]
    briefings = [{step.conversation.messages[0].text for step in run.steps} for run in runs(lines)]
    assert briefings == [{"You are a clerk."}, {"You are a librarian."}]


@pytest.mark.parametrize("lines", [[BOOKS] * 3, LOG[-1:] * 3, LOG * 3], ids=["whole", "last request", "log"])
def test_a_run_that_was_made_three_times_counts_three_times(runs, lines):
    assert [len(run.steps) for run in runs(lines)] == [6, 6, 6]


def test_a_short_run_is_not_the_start_of_a_longer_one_that_was_answered_otherwise(runs):
    assert [len(run.steps) for run in runs([calls_run(steps=2), calls_run(steps=4)])] == [3, 5]


def test_a_retry_is_one_more_request(runs):
    [run] = runs([*LOG[:4], LOG[3], *LOG[4:]])
    assert sizes(run) == [2, 4, 6, 8, 8, 10, 12]


def dated(request, number):
    return request | {"messages": [{"role": "system", "content": f"It is 10:0{number}."}, *request["messages"][1:]]}


def masked(request, number):
    *old, newest = request["messages"]
    return request | {"messages": [*(m | {"content": "gone"} if m["role"] == "tool" else m for m in old), newest]}


def sliding(request, number):
    return request | {"messages": request["messages"][:2] + request["messages"][2:][-4:]}


def retooled(request, number):
    return request | {"tools": [{"type": "function", "function": {"name": f"tool_{number}"}}]}


@pytest.mark.parametrize("edit", [dated, masked, sliding, retooled])
def test_a_client_that_edits_its_history_is_replayed_as_it_sent_it(runs, edit):
    lines = [edit(request, number) for number, request in enumerate(LOG)]
    [run] = runs(lines)
    sent = [[message.text for message in step.conversation.messages] for step in run.steps]
    assert sent == [[message["content"] for message in line["messages"]] for line in lines]
