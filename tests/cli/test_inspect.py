import asyncio
import json
import socket

import pytest

from tests.support import wire
from tests.support.example_trace import example_runs
from tests.support.proxy import FakeUpstream
from tests.support.traces import calls_run, requests_of, written
from trimtab.cli.main import main

RUN = example_runs()[0] | {"model": "m"}
LAST = requests_of(RUN)[-1]


@pytest.fixture
def shown(tmp_path, capsys):
    def run(lines, *flags):
        assert main(["inspect", written(tmp_path, lines), *flags]) == 0
        return capsys.readouterr().out

    return run


@pytest.fixture
def inspect(shown):
    return lambda lines, *flags: json.loads(shown(lines, "--json", *flags))


def test_layers_are_bars_and_each_decision_has_its_reason(shown, inspect):
    figures, lines = inspect([RUN]), shown([RUN]).splitlines()
    at = next(at for at, line in enumerate(lines) if line.split()[:1] == ["observations"])
    (*_, size_before, bar_before), (*_, size_after, bar_after) = lines[at].split(), lines[at + 1].split()
    before, after = figures["layers_received"]["observations"], figures["layers"]["observations"]
    assert (size_before, size_after) == (f"{before:,}", f"{after:,}")
    assert len(bar_after) == round(len(bar_before) * after / before) < len(bar_before)
    for decision in figures["decisions"]:
        assert any(decision["subject"] in line and decision["reason"] in line for line in lines)
    assert any("compact" in line and "query_metric" in line for line in lines)


@pytest.mark.parametrize("dialect", wire.CHAT_DIALECTS)
async def test_the_last_step_of_a_run_is_shown_as_the_proxy_shows_it(start, inspect, dialect):
    proxy = await start()
    answer = await proxy.client.post("/api/context/inspect", json=wire.convert(dialect, LAST))
    figures = await asyncio.to_thread(inspect, [wire.convert(dialect, run) for run in (calls_run(), RUN)])
    assert figures == answer.json()
    assert figures["dialect"] == dialect and figures["tokens_sent"] < figures["tokens_received"]


def test_it_opens_no_connection_and_no_store(inspect, tmp_path, monkeypatch):
    connections = []
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: connections.append(address))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    figures = inspect([RUN], "--window", "4k", "--local")
    assert figures["tokens_sent"] < figures["window"] == 4096
    assert not connections and not (tmp_path / "state").exists()


def test_a_refusal_is_shown(shown):
    out = shown([RUN], "--preset", "off", "--window", "2k")
    assert "No policy changes anything." in out and "Refused: context_length_exceeded" in out
    assert "Refused: context_length_exceeded" in shown([{"prompt": "word " * 3000}], "--window", "2k")


def test_a_team_brings_its_policy(inspect, tmp_path):
    (tmp_path / "ops.yaml").write_text("extends: off")
    assert inspect([LAST], "--policies", str(tmp_path), "--team", "ops")["request"] == LAST


async def test_a_named_upstream_gives_the_window_and_is_sent_no_prompt(inspect):
    async with FakeUpstream(window=4096).running() as upstream:
        figures = await asyncio.to_thread(inspect, [RUN], "--upstream", upstream.url)
    assert figures["window"] == 4096 and not upstream.prompts


def test_an_upstream_that_does_not_answer_is_an_error(capsys):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        assert main(["inspect", "--example", "--upstream", f"http://127.0.0.1:{silent.getsockname()[1]}"]) == 1
    assert "does not answer" in capsys.readouterr().err


def test_a_named_store_gives_its_notes(inspect, tmp_path, capsys):
    store = f"sqlite:///{tmp_path / 'store.db'}"
    assert main(["notes", "add", "The books are counted on Fridays.", "--store", store]) == 0
    capsys.readouterr()
    figures = inspect(requests_of(calls_run())[:1], "--store", store)
    assert "counted on Fridays" in figures["request"]["messages"][1]["content"]


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_text_from_a_trace_cannot_drive_the_terminal(shown, flags):
    hostile = "[/b]:x:\x1b[2J\x9b\u202e\ud800"
    run = json.loads(json.dumps(RUN).replace("query_metric", json.dumps(hostile)[1:-1])) | {"model": hostile}
    out = shown([run], *flags)
    assert out.replace("\n", "").isprintable()
    assert out.count("[/b]:x:") > 1
