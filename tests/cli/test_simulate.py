import asyncio
import contextlib
import gzip
import io
import json
import os
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

from tests.support import logs, wire
from tests.support.example_trace import example_runs
from tests.support.histories import TOOLS, assistant, step
from tests.support.histories import run as agent_run
from tests.support.traces import calls_run, json_lines, requests_of, written
from trimtab.cli.main import main
from trimtab.cli.trace_options import EXAMPLE
from trimtab.dialects.registry import DIALECTS

RUNS = [run | {"model": "m"} for run in example_runs()]
MANY_TOOLS = [
    {"type": "function", "function": {"name": f"ledger_{number}", "description": f"Opens ledger {number}. " * 30}}
    for number in range(50)
]


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", str(folder := tmp_path_factory.mktemp("home")))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "QWEN_HOME", "QWEN_RUNTIME_DIR"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def simulate(tmp_path, capsys):
    def run(lines, *flags):
        assert main(["simulate", written(tmp_path, lines), "--json", *flags]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_the_example_shows_a_saving_and_stores_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert main(["simulate", "--example"]) == 0
    out, err = capsys.readouterr()
    assert out.startswith("At list prices, 85 requests cost $") and "3 runs, 85 requests" in out
    assert ["direct", "off", "lossless", "balanced", "aggressive"] in [line.split() for line in out.splitlines()]
    for changes in [line.split()[2:] for line in out.splitlines() if "against direct" in line]:
        assert changes[0] == "0%" and all(change.startswith("-") for change in changes[1:])
    assert err == "" and not list(tmp_path.iterdir())


def test_the_shipped_example_is_the_one_that_its_script_writes():
    assert [json.loads(line) for line in EXAMPLE.read_text().splitlines()] == example_runs()


@pytest.mark.parametrize(
    ("dialect", "preset", "window", "tools"),
    [
        ("openai", "balanced", None, []),
        ("openai", "balanced", None, MANY_TOOLS),
        ("ollama", "lossless", 4096, []),
        ("responses", "balanced", None, MANY_TOOLS),
        ("messages", "aggressive", None, []),
    ],
    ids=["openai", "pruned", "ollama in a small window", "responses", "messages"],
)
async def test_tokens_are_those_that_a_real_proxy_sends(start, simulate, dialect, preset, window, tools):
    runs = [run | {"tools": run["tools"] + tools, "messages": run["messages"][:31]} for run in RUNS]
    proxy = await start(f"extends: {preset}\nnotes: {{enabled: false}}", window=window)
    sent = []
    for run in runs:
        for request in requests_of(run):
            reply = run["messages"][len(request["messages"])]
            calls = [(call["function"]["name"], call["function"]["arguments"]) for call in reply["tool_calls"]]
            # On this route the stand-in reports an empty cache, which would stop the breaks.
            usage = {"usage": None} if dialect == "responses" else {}
            proxy.upstream.script.append({"text": reply["content"], "calls": calls} | usage)
            sent.append((await proxy.sent(request["messages"], dialect, tools=run["tools"])).conversation.tokens)
            await proxy.idle()
    flags = ["--window", str(window), "--local"] if window else []
    totals = (await asyncio.to_thread(simulate, [wire.convert(dialect, run) for run in runs], *flags))["totals"]
    assert totals[preset]["tokens"] == sum(sent) < totals["direct"]["tokens"]
    assert totals[preset]["largest_prompt"] == max(sent)


def test_every_dialect_saves_alike(simulate):
    totals = [simulate([wire.convert(dialect, RUNS[0])])["totals"]["balanced"] for dialect in wire.CHAT_DIALECTS]
    for figure in ("tokens_ratio", "cost_ratio"):
        assert [each[figure] for each in totals] == pytest.approx([totals[0][figure]] * 4, abs=0.03)


def test_a_flat_prompt_is_only_guarded(simulate):
    result = simulate([{"model": "m", "prompt": "word " * size} for size in (10, 3000)], "--window", "2k")
    assert result["requests"] == 2
    assert {(each["tokens_ratio"], each["overflows"]) for each in result["totals"].values()} == {(1, 1)}


def test_a_log_costs_what_its_whole_run_costs(simulate):
    assert simulate(requests_of(RUNS[0]))["totals"] == simulate(RUNS[:1])["totals"]


def test_the_bill_goes_by_the_prices_and_the_cache_outlives_a_run(simulate):
    run = calls_run()
    sizes = [
        DIALECTS["/v1/chat/completions"].parse(json.dumps(request).encode()).conversation.tokens
        for request in requests_of(run)
    ]
    direct = simulate([run], "--read-price", "0.5", "--write-price", "1.25")["totals"]["direct"]
    assert (direct["tokens"], direct["cached_tokens"]) == (sum(sizes), sum(sizes[:-1]))
    assert direct["cost"] == 0.5 * sum(sizes[:-1]) + 1.25 * sizes[-1]
    assert simulate([run], "--local")["totals"]["direct"]["cost"] == sizes[-1]
    again = simulate([run, run])["runs"][1]
    assert again["totals"]["direct"]["cached_tokens"] > sum(sizes[:-1])


def test_a_local_cache_is_not_broken_to_save_tokens(simulate):
    assert simulate(RUNS[:1])["totals"]["aggressive"]["breaks"] > 0
    assert simulate(RUNS[:1], "--local")["totals"]["balanced"]["breaks"] == 0


def test_a_small_window_overflows_direct_and_a_refusal_is_no_saving(simulate):
    totals = simulate(RUNS[:1], "--window", "4,096")["totals"]
    assert totals["off"]["overflows"] >= totals["direct"]["overflows"] > 0
    assert totals["off"]["cost"] == totals["direct"]["cost"]
    assert totals["lossless"]["fitted"] > 0
    for name in ("lossless", "balanced", "aggressive"):
        assert totals[name]["overflows"] == 0 and totals[name]["largest_prompt"] < 4096


def test_on_a_local_server_an_overflow_costs_the_cache_that_its_cut_loses(simulate):
    whole = simulate(RUNS[:1], "--local")["totals"]
    cut = simulate(RUNS[:1], "--local", "--window", "4,096")["totals"]
    assert cut["off"]["cost"] == cut["direct"]["cost"] > 2 * whole["direct"]["cost"]
    assert cut["balanced"]["cost"] < cut["direct"]["cost"]


def test_the_causes_add_up_to_the_direct_bill_when_a_local_server_cuts_prompts(simulate):
    result = simulate(RUNS[:1], "--local", "--window", "4,096")
    assert result["why"]["causes"][0]["cause"] == "overflow"
    assert result["why"]["spent_prefill"] == pytest.approx(result["totals"]["direct"]["cost"])


def test_a_team_adds_a_column_and_brings_its_prices(simulate, tmp_path):
    (tmp_path / "ops.yaml").write_text("cache: {read_price: 0.5}\nmodels:\n  m: {budget: {max_tokens: 2500}}")
    result = simulate(RUNS[:1], "--policies", str(tmp_path), "--team", "ops")
    assert result["read_price"] == 0.5
    assert result["totals"]["team ops"]["largest_prompt"] <= 2500 < result["totals"]["balanced"]["largest_prompt"]


def priced(folder):
    (folder / "default.yaml").write_text("prices: {input: 10, output: 50}")
    return "--policies", str(folder)


def test_the_direct_dollars_are_those_of_the_recorded_usage(simulate, tmp_path):
    result = simulate(logs.claude_code(), *priced(tmp_path))
    read, written_for_an_hour, output = 5000 + 5100, 5000 + 100 + 100, 3 * 9
    usd = (10 * (0.1 * read + 2 * written_for_an_hour) + 50 * output) / 1e6
    assert result["totals"]["direct"]["usd"] == result["totals"]["off"]["usd"] == pytest.approx(usd)
    assert result["summary"].startswith("At list prices, 3 requests cost $0.12. Through trimtab (team default)")
    assert result["lacks"][0].startswith("Not in Claude Code logs: the system prompt and tool definitions: sized")


def test_a_session_that_was_already_cut_is_not_saved_on_twice(simulate, tmp_path):
    steps = list(logs.session(rounds=4, lines=100))

    def with_usage(prompts):
        counted = [(at, prompt, 0, *rest) for (at, _, _, *rest), prompt in zip(steps, prompts, strict=True)]
        return simulate(logs.claude_code(counted), *priced(tmp_path))

    whole = with_usage([5000, 8000, 11_000, 14_000, 17_000])
    cut = with_usage([5000, 8000, 11_000, 5500, 8500])
    same_start = with_usage([5000, 8000, 11_000, 1000, 1000])
    assert [result["runs"][0]["already_cut"] for result in (whole, cut)] == [False, True]
    assert cut["totals"]["direct"]["usd"] == same_start["totals"]["direct"]["usd"]
    assert " uncut. " in cut["summary"] and "uncut" not in whole["summary"]


def test_a_pause_in_the_log_lets_the_cache_expire(simulate):
    quick, slow = (simulate(logs.claude_code(logs.session(pause=pause)))["totals"]["direct"] for pause in (3000, 4000))
    assert quick["cached_tokens"] > 10_000 and slow["cached_tokens"] == 0
    assert slow["cost"] == 2 * slow["tokens"]


def test_a_model_with_no_price_gets_a_share_and_the_way_to_dollars(simulate):
    result = simulate([calls_run()])
    assert result["totals"]["direct"]["usd"] is None and result["unpriced"] == {"m": 4}
    assert "$" not in result["summary"]
    assert simulate([calls_run()], "--model", logs.GPT)["totals"]["direct"]["usd"] > 0


def test_with_no_file_the_newest_logs_of_the_agents_are_read(home, capsys):
    files = {
        ".gemini/tmp/books/chats/session-1.jsonl": json_lines(logs.gemini_cli()),
        ".qwen/projects/books/chats/s1.jsonl": json_lines(logs.qwen_code()),
        ".codex/sessions/2026/05/28/rollout-1.jsonl": json_lines(logs.codex()),
        ".claude/projects/books/s1.jsonl": json_lines(logs.claude_code()),
        ".claude/projects/books/s2.jsonl": json_lines(logs.claude_code()[:2]),
        ".claude/projects/books/s3.jsonl": '{"uuid": "cut',
    }
    for number, (name, text) in enumerate(files.items()):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        os.utime(written(home, text, name), (number, number))
    for flags, formats in [
        ([], ["Gemini CLI", "Qwen Code", "Codex", "Claude Code"]),
        (["--requests", "3"], ["Claude Code"]),
    ]:
        assert main(["simulate", "--json", *flags]) == 0
        result = json.loads(capsys.readouterr().out)
        assert [run["format"] for run in result["runs"]] == formats
        assert "s3.jsonl:1: not valid JSON" in result["warnings"][0]
    assert "newest 3 of 6 logs" in result["warnings"][1]


def test_a_folder_stands_for_the_logs_below_it(home, capsys):
    (home / "deep").mkdir()
    written(home, gzip.compress(json_lines(logs.codex()).encode()), "deep/a.jsonl.gz")
    written(home, logs.claude_code(), "b.jsonl")
    for name, text in {"b.meta.json": '{"agent": 1}', "._b.jsonl": "\0\5", "notes.txt": "{"}.items():
        written(home, text, name)
    assert main(["simulate", str(home), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert sorted(run["format"] for run in result["runs"]) == ["Claude Code", "Codex"]
    assert result["warnings"] == [f"skipped 1 file with no request, such as {home / 'b.meta.json'}"]


def test_a_stage_that_fails_is_reported(simulate, monkeypatch):
    monkeypatch.setattr("trimtab.rewrite.propose.compaction.compact_result", lambda *_: 1 / 0)
    assert "balanced: the compact stage failed on 3 requests" in simulate([calls_run()])["warnings"]


def test_standard_input_may_be_gzipped(monkeypatch, capsys):
    packed = gzip.compress(json_lines([calls_run()]).encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(packed)))
    assert main(["simulate", "-"]) == 0
    assert "1 run, 4 requests" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ([], "trimtab simulate --example"),
        (["missing.json"], "missing.json: No such file"),
        (["empty"], "file in this folder holds a request"),
        (["trace.jsonl", "--team", "ops"], "no team is named ops"),
        (["trace.jsonl", "--html", "nowhere/report.html"], "a folder that exists"),
        (["--example", "--html", "trace.jsonl"], "would write over a trace"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, monkeypatch, capsys, words, error):
    monkeypatch.chdir(tmp_path)
    trace = Path(written(tmp_path, [calls_run()]))
    (tmp_path / "empty").mkdir()
    assert main(["simulate", *words]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert error in line and trace.read_text() == json_lines([calls_run()])


@pytest.mark.parametrize("flag", ["--window=0", "--window=big", "--read-price=-1", "--write-price=nan"])
def test_a_bad_number_is_refused(capsys, flag):
    with pytest.raises(SystemExit):
        main(["simulate", "--example", flag])
    assert f"argument {flag.partition('=')[0]}: expected" in capsys.readouterr().err


def test_progress_shows_on_a_terminal_and_stays_out_of_the_output(tmp_path):
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "trimtab", "simulate", written(tmp_path, [calls_run()]), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as child:
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while chunk := terminal.read(4096):
                shown += chunk
        assert json.loads(child.stdout.read())["requests"] == 4
    assert b"replaying" in shown and b"4/4" in shown


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_report_plots_each_run_in_each_column(simulate, tmp_path):
    result = simulate(RUNS[:2], "--window", "4k", "--html", str(tmp_path / "report.html"))
    page = Page(tmp_path / "report.html")
    drawn = [attributes["class"] for tag, attributes in page.tags if tag in ("path", "line")]
    in_legend = 1
    assert drawn.count("observations") == drawn.count("window") == 2 * 5 + in_legend
    assert drawn.count("break") == sum(each["breaks"] for each in result["totals"].values()) + in_legend
    assert drawn.count("overflow") == sum(each["overflows"] for each in result["totals"].values()) + in_legend
    assert f"{result['totals']['balanced']['tokens']:,}" in page.text


def test_text_from_a_trace_stays_text_in_the_report(tmp_path):
    markup = '</summary><script src="//x"></script><img src=x onerror=alert(1)>'
    run = calls_run(f"{markup}\x00\ud800") | {"id": markup}
    lines = [run, {"a": run["messages"], "<b><img src=x>": run["messages"]}]
    assert main(["simulate", written(tmp_path, lines, "<img src=x>"), "--html", str(tmp_path / "report.html")]) == 0
    page = Page(tmp_path / "report.html")
    assert not {tag for tag, _ in page.tags} & {"script", "img", "link"}
    assert not any({"src", "href", "onerror"} & set(attributes) for _, attributes in page.tags)
    assert markup + "\\x00\ufffd" in page.text and "<img src=x>:1" in page.text and "`<b><img src=x>`" in page.text


def test_sizes_follow_the_logs_own_usage(simulate):
    steps = [(at, 15_000 + 4000 * n, 0, *rest) for n, (at, _, _, *rest) in enumerate(logs.session(rounds=9))]
    direct = simulate(logs.claude_code(steps), "--window", "32000")["totals"]["direct"]
    assert (direct["tokens"], direct["largest_prompt"], direct["overflows"]) == (330_000, 51_000, 5)


def test_a_reply_that_quotes_what_was_cut_pays_to_read_it_again(simulate, tmp_path):
    (tmp_path / "default.yaml").write_text("cache: {breaks: always}\nresults: {keep_last: 1, digest_share: 0}")

    def column(*quotes):
        messages = [*agent_run(5), *(each for text in quotes for each in step(9, "ok", text=text)), assistant("Done.")]
        result = simulate([{"model": "m", "tools": TOOLS, "messages": messages}], "--policies", str(tmp_path))
        assert result["totals"]["direct"]["rereads"] == result["totals"]["lossless"]["rereads"] == 0
        return result["totals"]["team default"]

    invented, in_sight, cut = column("See item_7_30."), column("See item_4_30."), column("See item_0_30.")
    assert [each["rereads"] for each in (invented, in_sight, cut)] == [0, 0, 1]
    assert in_sight["cost"] == pytest.approx(invented["cost"], abs=5) and cut["cost"] > invented["cost"] + 700
    assert column("See item_0_30 and item_0_31.")["cost"] == pytest.approx(cut["cost"], abs=20)


def test_it_ends_with_the_causes_of_the_logs_own_bill(simulate, tmp_path, capsys):
    steps = [(at, prompt, 0, *rest) for at, prompt, _, *rest in logs.session(rounds=4, pause=7200)]
    result = simulate(logs.claude_code(steps))
    why = result["why"]
    assert why["spent_usd"] == pytest.approx(result["totals"]["direct"]["usd"], abs=1e-6)
    assert why["causes"][0]["cause"] == "expired" and [one["reason"] for one in why["not_cut"]] == ["too_short"]
    assert main(["simulate", written(tmp_path, logs.claude_code(steps))]) == 0
    assert "Pauses of about 2 hours" in capsys.readouterr().out.partition("Where the $")[2]
