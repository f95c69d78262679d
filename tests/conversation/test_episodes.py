from trimtab.conversation.episodes import Episode, TraceStep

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
