"""The real Claude Code and Codex finish a long job under `trimtab run`, on a provider that keeps the real rules."""

import asyncio
import json
import re

import pytest

from tests.support.coding_agents import REQUESTS, SKILL_RULES, STEPS, long_job
from tests.support.lab import lab_path
from tests.support.offline import offline


def printed(outcome):
    """Requests, dollars direct and dollars spent, summed over the job's runs."""
    pattern = r"^trimtab: (\d+) requests, \$([\d.]+) direct, \$([\d.]+) spent"
    lines = [re.search(pattern, run.stderr, re.M) for run in outcome.runs]
    assert all(lines), [run.stderr[-500:] for run in outcome.runs]
    return [sum(float(line[group]) for line in lines) for group in (1, 2, 3)]


@pytest.mark.parametrize(
    ("agent", "model"),
    [("claude", "claude-opus-5-5"), ("claude", "claude-opus-4-8"), ("codex", "gpt-5.6-sol"), ("codex", "gpt-5.5")],
)
async def test_a_long_job_finishes_for_no_more_money_and_keeps_its_rules(tmp_path, agent, model):
    lab_path(f"agents/node_modules/.bin/{agent}")
    # The folders' names are in the prompts, so they are equally long.
    direct, proxied = await asyncio.gather(
        offline(long_job, tmp_path / "off", agent, model, None), offline(long_job, tmp_path / "via", agent, model, [])
    )
    for outcome in (direct, proxied):
        assert (outcome.refused, outcome.unoffered, outcome.unplayed) == ([], [], 0)
        for number, run in enumerate(outcome.runs, 1):
            assert run.returncode == 0, run.stderr[-2000:]
            assert f"Request {number} is done." in run.stdout
        assert len(outcome.sizes) == len(REQUESTS) * (STEPS + 1) + 1 >= 40
        for text in (*SKILL_RULES, *REQUESTS):
            assert text in outcome.last_text
    requests, claimed_direct, spent = printed(proxied)
    print(f"{model}: ${direct.usd:.2f} direct (printed: ${claimed_direct:.2f}), ${proxied.usd:.2f} through trimtab")

    assert direct.sizes[-1] > 100_000, "the agent did not read its files"
    assert proxied.sizes[-1] < 0.75 * direct.sizes[-1], "trimtab cut too little for this test to show anything"
    assert proxied.usd <= direct.usd
    assert requests == len(proxied.sizes)
    assert spent == pytest.approx(proxied.usd, rel=0.02)
    assert claimed_direct == pytest.approx(direct.usd, rel=0.05)
    if agent == "claude":
        own_direct, own = (json.loads(outcome.runs[-1].stdout)["total_cost_usd"] for outcome in (direct, proxied))
        assert own <= own_direct
        assert spent == pytest.approx(own, rel=0.02)
