import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.deployment import ROOT, Scrape
from trimtab.telemetry.labels import MAX_LABEL_CHARS, MAX_MODELS, ModelLabels
from trimtab.telemetry.metrics import Metrics
from trimtab.telemetry.record import RequestRecord

REWRITTEN = RequestRecord(
    team="web",
    model="qwen3:8b",
    outcome="rewritten",
    tokens_received=1000,
    tokens_sent=600,
    tokens_extra=50,
    removed={"clear": 300, "compact": 100},
    layers={"system": 100, "history": 500},
    direct_cost=200.0,
    sent_cost=150.0,
    breaks=["clear"],
    overflow="fit",
    repeats=2,
    own_calls=["context_recall", "context_recall"],
    usage={"prompt": 650, "completion": 15, "cache_read": 430},
    overhead_seconds=0.004,
    first_byte_seconds=0.3,
)
WHO = {"team": "web", "model": "qwen3:8b"}


def scrape(metrics):
    return Scrape(metrics.render()[0])


def after(*records):
    metrics = Metrics(None)
    for record in records:
        metrics.observe(record)
    return scrape(metrics)


def test_a_request_adds_to_each_of_its_families():
    seen = after(REWRITTEN)
    assert seen.by("outcome", "requests_total", **WHO) == {"rewritten": 1}
    assert seen.by("side", "prompt_tokens_total", **WHO) == {"received": 1000, "sent": 650}
    assert seen.by("side", "prompt_cost_total", **WHO) == {"direct": 200, "sent": 150}
    assert seen.by("policy", "removed_tokens_total", **WHO) == {"clear": 300, "compact": 100}
    assert seen.by("layer", "layer_tokens_total", **WHO) == {"system": 100, "history": 500}
    assert seen.by("kind", "upstream_tokens_total", **WHO) == {"prompt": 650, "completion": 15, "cache_read": 430}
    assert seen.by("action", "overflows_total") == seen.by("action", "team_overflows_total", **WHO) == {"fit": 1}
    assert seen.by("reason", "cache_breaks_total") == seen.by("reason", "team_cache_breaks_total") == {"clear": 1}
    assert seen.by("tool", "own_tool_calls_total", **WHO) == {"context_recall": 2}
    assert seen.total("repeated_calls_total", **WHO) == 2
    assert seen.total("overhead_seconds_sum") == seen.total("team_overhead_seconds_sum", **WHO) == 0.004
    assert seen.total("first_token_seconds_sum", **WHO) == 0.3
    assert not [sample for sample in seen.samples if "shadow" in sample.name]


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("requests_total", {"team", "model", "outcome"}),
        ("prompt_tokens_total", {"team", "model", "side"}),
        ("overflows_total", {"action"}),
        ("cache_breaks_total", {"reason"}),
        ("overhead_seconds_bucket", {"le"}),
    ],
)
def test_public_families_have_exactly_their_labels(name, labels):
    assert {frozenset(s.labels) for s in after(REWRITTEN).samples if s.name == f"trimtab_{name}"} == {frozenset(labels)}


def test_a_cut_that_breaks_a_long_cached_prefix_shows_as_a_loss():
    costly = replace(
        REWRITTEN, tokens_received=32_000, tokens_sent=30_000, tokens_extra=0, direct_cost=5e3, sent_cost=3e4
    )
    seen = after(costly)
    assert seen.by("side", "prompt_tokens_total") == {"received": 32_000, "sent": 30_000}
    assert seen.by("side", "prompt_cost_total") == {"direct": 5_000, "sent": 30_000}


def test_shadow_figures_never_count_as_real_savings():
    seen = after(replace(REWRITTEN, mode="shadow", outcome="shadow", tokens_extra=0))
    assert seen.by("side", "prompt_tokens_total") == {"received": 1000, "sent": 1000}
    assert seen.by("side", "prompt_cost_total") == {"direct": 200, "sent": 200}
    for name in ("removed_tokens", "overflows", "team_overflows", "cache_breaks", "repeated_calls"):
        assert seen.total(f"{name}_total") == 0
    assert seen.by("side", "shadow_prompt_tokens_total", **WHO) == {"received": 1000, "sent": 600}
    assert seen.by("side", "shadow_prompt_cost_total", **WHO) == {"direct": 200, "sent": 150}
    assert seen.by("action", "shadow_overflows_total", **WHO) == {"fit": 1}


def test_steps_after_a_fit_still_count_as_oversized():
    later = replace(REWRITTEN, overflow="", window=800)
    seen = after(REWRITTEN, later, replace(later, window=1000), replace(later, window=None))
    assert (seen.total("overflows_total"), seen.total("oversized_requests_total", **WHO)) == (1, 2)


def test_a_refusal_is_not_a_saving():
    seen = after(
        RequestRecord(
            team="web",
            model="m",
            outcome="refused",
            status=400,
            tokens_received=9000,
            direct_cost=9e3,
            overflow="refuse",
        )
    )
    assert seen.total("prompt_tokens_total") == seen.total("prompt_cost_total") == 0
    assert seen.by("action", "team_overflows_total", model="m") == {"refuse": 1}


def test_a_would_be_refusal_is_not_a_would_be_saving():
    seen = after(
        RequestRecord(team="web", model="m", outcome="shadow", mode="shadow", tokens_received=9000, overflow="refuse")
    )
    assert seen.total("shadow_prompt_tokens_total") == 0
    assert seen.by("side", "prompt_tokens_total") == {"received": 9000, "sent": 9000}


def test_a_request_that_the_upstream_turned_down_saves_no_money():
    seen = after(replace(REWRITTEN, outcome="upstream_error", status=429, usage={}))
    assert seen.total("prompt_cost_total") == seen.total("first_token_seconds_count") == 0


def test_what_the_upstream_did_not_report_is_absent_and_not_zero():
    assert after(replace(REWRITTEN, usage={"prompt": 5, "cache_read": 0})).label_values("kind") == {
        "prompt",
        "cache_read",
    }


@pytest.mark.parametrize("amount", [-1, 10**400, float("nan"), float("inf")], ids=["negative", "huge", "nan", "inf"])
def test_an_absurd_report_does_not_spoil_the_total(amount):
    seen = after(REWRITTEN, replace(REWRITTEN, usage={"prompt": amount}))
    assert seen.total("upstream_tokens_total", kind="prompt") == 650


def test_events_outside_a_record_are_counted():
    metrics = Metrics(None)
    metrics.observe(replace(REWRITTEN, failed_stages=["clear"]))
    metrics.failed_open("pins")
    metrics.store_error("read")
    metrics.passed_through("web", "/v1/messages")
    for change in (1, 1, -1):
        metrics.in_flight(change)
    seen = scrape(metrics)
    assert seen.by("stage", "fail_opens_total") == {"clear": 1, "pins": 1}
    assert seen.by("stage", "team_fail_opens_total", **WHO) == {"clear": 1}
    assert seen.by("operation", "store_errors_total") == {"read": 1}
    assert seen.by("route", "unguarded_prompts_total", team="web") == {"/v1/messages": 1}
    assert seen.total("requests_in_flight") == 1


def test_a_mended_policy_file_stops_showing():
    metrics = Metrics(None)
    metrics.policy_problems(["web", "data"])
    metrics.policy_problems(["data"])
    assert scrape(metrics).by("team", "policy_broken") == {"data": 1}


def test_two_proxies_in_one_process_count_apart():
    first, second = Metrics(None), Metrics(None)
    first.observe(REWRITTEN)
    assert (scrape(first).total("requests_total"), scrape(second).total("requests_total")) == (1, 0)


def test_model_labels_are_bounded_and_the_total_stays_right():
    seen = after(*(replace(REWRITTEN, model=f"m{n}") for n in range(150)), replace(REWRITTEN, model="m0"))
    counts = seen.by("model", "requests_total")
    assert (len(counts), counts["other"], counts["m0"], sum(counts.values())) == (MAX_MODELS + 1, 50, 2, 151)


def test_mistyped_models_take_no_place_but_a_known_model_keeps_its_errors():
    failed = replace(REWRITTEN, outcome="upstream_error", status=404)
    seen = after(*(replace(failed, model=f"typo{n}") for n in range(150)), REWRITTEN, failed)
    assert seen.by("model", "requests_total") == {"other": 150, "qwen3:8b": 2}


@given(st.text(st.characters(), max_size=300) | st.sampled_from(['a"}\nforged 1', "\ud800", "\0", "x" * 2**20]))
def test_any_model_name_stays_one_short_label(model):
    seen = after(replace(REWRITTEN, model=model))
    [label] = seen.label_values("model")
    assert label.isprintable() and 0 < len(label) <= MAX_LABEL_CHARS
    assert seen.total("requests_total") == 1


def test_workers_agree_on_which_models_have_a_place(tmp_path):
    workers = [ModelLabels(tmp_path / "claims") for _ in range(3)]
    names = [f"m{n}" for n in range(200)]
    first = [workers[n % 2].label(name, claim=True) for n, name in enumerate(names)]
    assert first == names[:MAX_MODELS] + ["other"] * 100
    for worker in workers:
        assert [worker.label(name, claim=False) for name in names] == first
    assert (tmp_path / "claims").read_text().count("\n") <= MAX_MODELS + len(workers)


def test_every_family_is_in_the_manual():
    manual = (ROOT / "docs" / "reference.md").read_text()
    names = [family.name for family in after().families]
    assert [name for name in names if f"`{name}" not in manual] == []


WORKER = """
import os, sys
from pathlib import Path
from trimtab.telemetry.metrics import Metrics
from trimtab.telemetry.record import RequestRecord

metrics = Metrics(Path(os.environ["PROMETHEUS_MULTIPROC_DIR"]))
for n in range(int(sys.argv[1])):
    metrics.observe(RequestRecord(team="web", model=f"{os.getpid()}-{n}", tokens_received=10, tokens_sent=7))
    metrics.in_flight(1)
sys.stdout.buffer.write(metrics.render()[0])
"""


def worker(shared_dir, requests):
    environment = {**os.environ, "PROMETHEUS_MULTIPROC_DIR": str(shared_dir)}
    return subprocess.Popen([sys.executable, "-c", WORKER, str(requests)], env=environment, stdout=subprocess.PIPE)


def test_workers_declare_every_family_before_any_request(tmp_path):
    declared = Scrape(worker(tmp_path, 0).communicate()[0]).families
    assert [(f.name, f.type) for f in declared] == [(f.name, f.type) for f in after().families]


def test_totals_cover_all_workers_and_outlive_them(tmp_path):
    for process in [worker(tmp_path, 300), worker(tmp_path, 300)]:
        process.communicate()
    seen = Scrape(worker(tmp_path, 1).communicate()[0])
    assert seen.by("side", "prompt_tokens_total") == {"received": 6010, "sent": 4207}
    assert len(seen.label_values("model")) == MAX_MODELS + 1
    assert seen.total("requests_in_flight") == 1


def test_a_shared_directory_that_the_library_does_not_use_is_an_error(tmp_path):
    with pytest.raises(RuntimeError, match="PROMETHEUS_MULTIPROC_DIR"):
        Metrics(tmp_path)
