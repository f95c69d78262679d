"""The real agents finish a job under `trimtab run`, on stand-ins that check each cloud's rules and signatures."""

import re

import pytest

from tests.support.cloud_agents import CLOUDS, claude_on, gemini_on
from tests.support.lab import lab_path
from tests.support.offline import offline
from trimtab.traces.records import read_records


def assert_went_through(outcome, last_words):
    [run] = outcome.runs
    assert (run.returncode, outcome.refused, outcome.unplayed) == (0, [], 0), run.stdout[-1000:] + run.stderr[-1000:]
    assert last_words in run.stdout
    receipt = re.search(r"^trimtab: (\d+) requests.* \$([\d.]+) spent", run.stderr, re.M)
    assert receipt and int(receipt[1]) == len(outcome.sizes), run.stderr[-1000:]
    return float(receipt[2])


@pytest.mark.parametrize("cloud", CLOUDS)
async def test_claude_code_works_under_each_switch(tmp_path, cloud):
    lab_path("agents/node_modules/.bin/claude")
    outcome = await offline(claude_on, tmp_path, cloud)
    regional = 1.1 if cloud in ("BEDROCK", "MANTLE") else 1
    assert assert_went_through(outcome, "Both are read.") == pytest.approx(outcome.usd * regional, rel=0.02)


@pytest.mark.parametrize("login", ["key", "saved key"])
async def test_gemini_cli_works_with_or_without_a_saved_login_and_its_log_is_read(tmp_path, login):
    lab_path("agents/node_modules/.bin/gemini")
    outcome = await offline(gemini_on, tmp_path, login)
    assert_went_through(outcome, "All are read.")
    assert "_0_50(rows)" not in outcome.last_text and "_5_50(rows)" in outcome.last_text
    [log] = (tmp_path / "home/.gemini/tmp").glob("*/chats/*.jsonl")
    [record] = read_records(str(log), pytest.fail)
    results = [message.text for message in record.request.conversation.messages if message.role == "result"]
    assert len(record.logged.turns) == len(outcome.sizes) == 7
    assert len(results) == 6 and all(f"_{number}_0(rows)" in text for number, text in enumerate(results))
