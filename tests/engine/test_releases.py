"""What one release pins, the next must find."""

import sqlite3
from contextlib import closing
from pathlib import Path

from msgspec import structs

from tests.support.folding import policy_of
from tests.support.histories import TOOLS, run
from trimtab.engine.pins import _decoded, encoded_choice
from trimtab.engine.seed import FROZEN_DEFAULTS, seeds_of
from trimtab.policy.keys import KEYS, SECTIONS
from trimtab.policy.schema import HistoryPolicy, Policy
from trimtab.rewrite.choices import AgentStats, Attachment, Choice, HiddenTurn, OwnCall

FIXTURES = Path(__file__).parent.parent / "memory" / "fixtures"
CLEARING = "cache: {breaks: always}\nresults: {keep_last: 2}"
# These change no prompt by themselves: what they lead to is pinned.
UNSEEDED = ("history.summary_", "notes.", "cache.rule", "cache.read_price", "cache.write_price")
PIN = Choice(
    4000,
    ("read_file",),
    AgentStats(2, (2, 1), (("read_file", 2),)),
    (Attachment("n1", "fact", "The port is 8080."),),
    hidden=(HiddenTurn((OwnCall("context_recall", '{"ref":"r3ab"}', "c1"),), b"{}", "Looking.", 4000),),
)


def seed(policy):
    return seeds_of(("acme", "ann", "c1", "m", "openai"), "terms", policy, b"tools").current


def test_the_seed_is_frozen():
    assert [seed(Policy()), seed(policy_of(CLEARING))] == (FIXTURES / "seeds.txt").read_text().split()


def test_a_pin_keeps_its_encoding():
    stored = bytes.fromhex((FIXTURES / "pin.hex").read_text())
    assert (_decoded(stored), encoded_choice(PIN)) == (PIN, stored)


def test_every_key_of_a_stage_is_in_the_seed_or_known_to_need_no_place_there():
    stages = ("cache", "budget", "tools", "results", "history", "guard", "notes")
    keys = {".".join(path) for path in KEYS if path[0] in stages and path not in SECTIONS}
    assert {key for key in keys - FROZEN_DEFAULTS.keys() if not key.startswith(UNSEEDED)} == set()


def test_a_key_that_shapes_no_prompt_keeps_the_seed():
    patient = structs.replace(Policy(), history=HistoryPolicy(summary_seconds=45), usage="received")
    assert seed(patient) == seed(Policy())


async def test_a_run_of_the_first_release_goes_on_with_its_notes_and_hidden_turn(start, tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.db")) as database:
        database.executescript((FIXTURES / "version-1-run.sql").read_text("utf-8"))
    proxy = await start(CLEARING)
    for steps in (6, 7, 8):
        seen = await proxy.sent(run(steps), tools=TOOLS)
        assert "fails on Mondays" in seen.text
        assert "context_recall" in [call.name for message in seen.conversation.messages for call in message.calls]
    assert (await proxy.metrics()).total("cache_breaks_total", reason="drift") == 1
    assert len((await proxy.client.get("/api/context/notes")).json()["notes"]) == 1


async def test_a_reworded_mark_is_counted_as_a_break(start, monkeypatch):
    proxy = await start(CLEARING)
    for steps in range(6):
        await proxy.sent(run(steps), tools=TOOLS)
    assert (await proxy.metrics()).total("cache_breaks_total", reason="drift") == 0
    monkeypatch.setattr("trimtab.rewrite.write.marks.cleared", lambda *_: "[gone]")
    upgraded = await start(CLEARING)
    for steps in (6, 7):
        await upgraded.sent(run(steps), tools=TOOLS)
    assert (await upgraded.metrics()).total("cache_breaks_total", reason="drift") == 1
