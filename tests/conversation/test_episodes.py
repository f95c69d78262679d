import pytest

from trimtab.conversation.episodes import Episode, TraceStep
from trimtab.recognise.failures import looks_failed

STEPS = [
    TraceStep("query", "select 1", "1 row", duration_ms=10),
    TraceStep("query", "selec", "Error: syntax", success=False, duration_ms=30),
    TraceStep("save", "a.csv", "ok"),
    TraceStep("query", "select 2", "2 rows"),
]


def test_an_episode_counts_by_tool():
    tools = Episode().extended(STEPS).as_json()["tools"]
    assert tools["query"] == {
        "count": 3,
        "successes": 2,
        "failures": 1,
        "mean_duration_ms": 20,
        "snippets": ["select 1 -> 1 row", "selec -> failed: Error: syntax", "select 2 -> 2 rows"],
    }
    assert tools["save"]["mean_duration_ms"] is None


def test_extending_in_parts_equals_extending_at_once_and_changes_nothing():
    start = Episode().extended(STEPS[:2])
    assert start.extended(STEPS[2:]) == Episode().extended(STEPS)
    assert start.calls == 2


def test_snippets_can_be_left_out():
    episode = Episode().extended(STEPS)
    assert episode.render(snippets=False) == "query x3, 1 failed, mean 20 ms\nsave x1"
    assert "Error: syntax" in episode.render()


def test_an_episode_is_bounded_whatever_the_calls():
    episode = Episode().extended(TraceStep(f"tool{n % 500}", "in " * 999, f"{n} out " * 999) for n in range(2000))
    assert episode.calls == 2000
    assert len(episode.render()) < 2000
    assert episode.render().endswith("(other tools) x1936")


def test_a_snippet_never_ends_in_half_a_number():
    (snippet,) = Episode().extended([TraceStep("t", "", "1234567 " * 50)]).as_json()["tools"]["t"]["snippets"]
    assert snippet.endswith("1234567…")


@pytest.mark.parametrize(
    "output",
    [
        "Error: no such user",
        "Error executing tool: timeout",
        "ERROR",
        '{"error": {"code": 5}}',
        '{"errors": [{"message": "no"}]}',
        '{"success": false}',
        "bash: foo: command not found",
        "building\n" * 999 + "ValueError: bad",
        "building\n" * 999 + "Process exited with code 2",
        "== 2 failed, 5 passed in 1.2s ==",
        "HTTP/1.1 503 Service Unavailable",
        "Ошибка: нет доступа",
    ],
)
def test_failures_are_recognised(output):
    assert looks_failed(output)


@pytest.mark.parametrize(
    "output",
    [
        "",
        '{"error": null, "errors": [], "rows": 3}',
        '{"jobs": [{"id": 1234567, "name": "nightly", "error": "timeout"}]}',
        "Error handling is covered in chapter 3.",
        "0 failed, 5 passed",
        "exit code: 0\nError: this line is a log's content",
        "ok\n" * 999 + "ValueError: in the middle\n" + "ok\n" * 999,
        "def f():\n    raise ValueError('x')",
        "404 rows",
    ],
)
def test_talk_of_errors_is_not_a_failure(output):
    assert not looks_failed(output)
