"""The bill by cause, as a pure function and through `why` and `status`, and the books behind a gateway."""

import asyncio
import io
import json
import subprocess
import sys

import pytest

from tests.support.edge import CLEARING, eventually, outcomes
from tests.support.histories import TOOLS, opening, run
from tests.support.ledger import entry, file
from tests.support.providers_runs import records_in
from trimtab.cli.main import main
from trimtab.launch.receipt import receipt
from trimtab.ledger import writer
from trimtab.ledger.reader import LedgerReader, Viewer
from trimtab.ledger.tally import Tally
from trimtab.ledger.totals import Totals
from trimtab.ledger.why import explain
from trimtab.store.ledger_rows import add_counts
from trimtab.store.open import open_store
from trimtab.telemetry.record import ToolUse


def paid(causes, **fields):
    return entry(sent_usd=sum(causes.values()), causes=causes, **fields)


def totals_of(records):
    totals = Totals()
    for record in records:
        add_counts(totals.counts, record.counts())
    return totals


def why_of(*records):
    return explain(totals_of(records), records, [("c", totals_of(records))])


def test_the_causes_add_up_dearest_first_and_older_rows_are_said():
    why = why_of(paid({"output": 1, "history": 3}), paid({"output": 1, "system": 0.5}), entry(sent_usd=7))
    assert [(cause.name, cause.amount) for cause in why.causes] == [("history", 3), ("output", 2), ("system", 0.5)]
    assert (why.spent, why.unexplained, why.dearest_to_change) == (5.5, 7, None)
    assert why.remarks() == ["An earlier release recorded $7.00 with no causes, which is left out."]


def test_a_shadow_request_is_explained_by_what_it_really_paid():
    why = why_of(entry(mode="shadow", direct_usd=2, sent_usd=1, causes={"history": 2}))
    assert (why.spent, why.unexplained) == (2, 0)


def test_the_changing_place_is_the_one_that_cost_most():
    clock = [paid({"prefix_changed": 2}, avoidable=1.8, changed="line 3 of the system prompt") for _ in range(2)]
    [cause] = why_of(*clock, paid({"prefix_changed": 1}, avoidable=0.9, changed="the model")).causes
    assert "line 3 of the system prompt" in cause.advice and cause.advice.endswith("save about $4.50.")


def test_a_server_is_idle_only_if_no_conversation_called_it():
    idle = paid({"tools": 3}, step=9, tool_use=ToolUse({}, 30, 90, {"jira": 60, "git": 30}))
    early = paid({"tools": 1}, step=1, tool_use=ToolUse({}, 40, 100, {"mail": 10}))
    [cause] = why_of(idle, early).causes
    assert "`jira`" in cause.advice and cause.saves == pytest.approx(2.4)
    other = paid({"tools": 4}, conversation="d", tool_use=ToolUse(used_servers=["jira"]))
    assert "`git`" in why_of(idle, early, other).causes[0].advice


def test_the_tool_whose_results_cost_most_is_named_as_text():
    record = paid({"new_input": 4, "history": 2}, tool_use=ToolUse({"read\x1b[2J": 50, "grep": 10}))
    cause = why_of(record).dearest_to_change
    assert r"`read\x1b[2J`" in cause.advice and cause.saves == 1.5


@pytest.mark.parametrize(
    ("records", "words"),
    [
        ([paid({"uncached": 2}, avoidable=1.8)], "`cache.mark: auto`"),
        ([paid({"uncached": 2}, avoidable=1.8), paid({"history": 1}, usage={"cache_read": 9})], "one key, server"),
        ([paid({"uncached": 2})], "nothing to change"),
        ([paid({"expired": 2}, avoidable=1.8, idle_seconds=720)], "Pauses of about 12 minutes"),
        ([paid({"breaks": 2}, cuts_saved=5)], "have saved $5.00 so far: nothing to change"),
        ([paid({"rereads": 2}, cuts_saved=1)], "`extends: lossless`"),
    ],
)
def test_the_advice_fits_the_case(records, words):
    assert words in why_of(*records).causes[0].advice


def test_why_a_conversation_was_not_cut():
    short, waiting = (paid({"output": 1}, not_cut=reason) for reason in ("too_short", "waiting"))
    assert [one.reason for one in why_of(short, short, waiting).uncut] == ["waiting"]
    assert [one.reason for one in why_of(short).uncut] == ["too_short"]
    assert why_of(waiting, paid({"output": 1}, removed={"clear": 5})).uncut == why_of(entry()).uncut == []


def test_with_no_price_the_causes_are_in_tokens_and_no_dollars_are_claimed():
    report = why_of(entry(direct_usd=None, sent_usd=None, sent_cost=900, causes={"history": 900})).as_json()
    assert (report["spent_usd"], report["spent_cost"], report["causes"][0]["cost"]) == (0, 900, 900)


@pytest.fixture
async def books(tmp_path, capsys):
    url = f"sqlite:///{tmp_path}/store.db"
    store = open_store(url)
    await store.check()

    async def command(*words, status=0):
        assert await asyncio.to_thread(main, [*words, "--store", url]) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in words else printed.out + printed.err

    command.store = store
    yield command
    await store.close()


async def test_the_command_covers_a_period_a_team_or_a_conversation(books):
    assert (await books("why")).startswith("Nothing was billed since")
    records = [
        paid({"output": 8}, ago=9 * 86_400),
        paid({"output": 1, "expired": 3}, avoidable=2.5, not_cut="waiting"),
        paid({"history": 2}, team="web", conversation="d"),
    ]
    await file(books.store, records)
    for words, spent in (((), 6), (("--since", "2w"), 14), (("--team", "web"), 2), (("c",), 12)):
        report = await books("why", *words, "--json")
        assert report["spent_usd"] == sum(cause["usd"] for cause in report["causes"]) == spent
    printed = " ".join((await books("why")).split())
    assert "$3.00 50% expired: " in printed and "c (1 request, $4.00): a cut is waiting" in printed
    assert "no request of a conversation named nope" in await books("why", "nope", status=1)


async def test_status_is_one_line_on_the_newest_conversation_or_a_named_one(books, monkeypatch):
    assert await books("status") == "trimtab: no requests yet\n"
    older = paid({"prefix_changed": 0.6}, ago=5, avoidable=0.5, conversation="old")
    await file(books.store, [older, entry(), entry(usage={"prompt": 60, "cache_read": 45})])
    line = await books("status")
    assert line == "trimtab: $1.20 spent, saved $0.80 (40%) | 2 requests | prompt 100 -> 60 | cache 75%\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b'{"session_id": "old"}')))
    assert "83% lost to a changing prefix" in await books("status", "--conversation", "-")
    assert "`session_id`" in await books("status", "--conversation", "-", status=1)


def test_status_imports_nothing_slow():
    code = "import sys, trimtab.cli.status; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"tiktoken", "rich", "aiohttp", "redis", "yaml", "genai_prices", "prometheus_client"} & set(loaded)


@pytest.mark.parametrize("is_shared", [True, False])
async def test_two_trimtabs_in_a_chain_count_a_request_once_in_a_ledger(start, tmp_path, monkeypatch, is_shared):
    monkeypatch.setattr(writer, "CHAIN_SECONDS", 0.8)
    inner = await start("extends: off")
    own_store = {} if is_shared else {"store": f"sqlite:///{tmp_path}/outer.db"}
    outer = await start(CLEARING, upstream=inner, **own_store)
    reply = await outer.chat(run(6), tools=TOOLS, model="gpt-4o")
    assert len(reply.headers.get_list("x-trimtab-request-id")) == 1
    await outcomes(outer, 1)
    reader, viewer = LedgerReader(outer.app.runtime.store.ledger), Viewer(["default"])
    await eventually(lambda: reader.request(viewer, reply.headers["x-trimtab-request-id"]))
    total, own = (
        (await reader.summary(viewer, 0)).totals.as_json(),
        (await outer.metrics()).by("side", "bill_usd_total"),
    )
    assert total["requests"] == 1 and own["sent"] < own["direct"]
    assert (total["direct_usd"], total["sent_usd"]) == pytest.approx((own["direct"], own["sent"]))


async def test_the_log_has_the_conversation_and_a_sound_traceparent(start, log):
    proxy, parent = await start(), f"00-{'ab' * 16}-{'cd' * 8}-01"
    for header in (parent, "00-x y=z"):
        await proxy.chat(opening(), headers={"traceparent": header, "x-litellm-session-id": "s 1"})
    await outcomes(proxy, 2)
    assert [record.traceparent for record in records_in(log)] == [parent, ""]
    assert f' conversation="s 1" traceparent={parent}' in log.text


def test_a_receipt_does_not_say_that_nothing_was_cut_once_a_result_was_compacted():
    tally = Tally()
    tally.add(paid({"output": 7}, not_cut="waiting", removed={"compact": 20}))
    lines = "\n".join(receipt(tally, []))
    assert "only new results were shortened: a cut is waiting" in lines and "nothing was cut" not in lines


def test_a_receipt_ends_with_the_dearest_cause_that_the_user_can_change():
    tally = Tally()
    tally.add(paid({"output": 7, "prefix_changed": 3}, avoidable=2, changed="the model", not_cut="waiting"))
    *_, uncut, remark, last = receipt(tally, ["a remark"])
    assert uncut.startswith("nothing was cut: a cut is waiting") and remark == "a remark"
    assert last.startswith("30% of the bill is `prefix_changed`. The client keeps changing the model")
