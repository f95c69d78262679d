"""An exception in each stage: the request is served, the fault is counted, and nothing over the window goes on."""

import pytest
from aiohttp import web

from tests.support import wire
from tests.support.edge import CLEARING, body_of, error_in, feed_for, outcomes, streamed
from tests.support.histories import TOOLS, opening, prose, run
from tests.support.wire import CHAT_DIALECTS, PATHS, read_reply
from trimtab.rewrite import decide

WINDOW = 4096
SECRET = "PELICAN-7"  # in every task, and in every injected exception
# The stage as it is counted, and whether a history over the window can still be made to fit.
FAULTS = {
    "dialects.endpoint.Endpoint.parse": ("parse", False),
    "rewrite.apply._Editor.make": ("rewrite", False),
    "engine.planner.past_of": ("rewrite", True),
    "rewrite.propose.fit_run.cleared_at_any_cost": ("clear", True),
    "engine.writing.check_promises": ("rewrite", False),
    "dialects.request.WireRequest.render": ("rewrite", False),
    "notes.notebook.Notebook.select": ("notes", True),
    "engine.journal.storage.Storage.find": ("journal", True),
    "engine.learning.stats_from": ("habits", True),
    "upstream.models.Models.count": ("count", True),
    "conversation.model.count_tokens": ("rewrite", False),
    "engine.planner.figures_of": ("rewrite", False),
    "engine.learning.Learning.learn": ("learning", True),
    "telemetry.metrics.Metrics.observe": ("metrics", True),
    "telemetry.metrics.Metrics.in_flight": ("metrics", True),
}


def explode(*arguments, **options):
    raise RuntimeError(SECRET)


def serve_blindly(proxy, dialect):
    """The fake upstream reads requests with our parser and counter, which these tests break."""
    proxy.upstream.script.clear()
    feed_for(proxy, dialect, False).write(wire.reply_body(dialect, "hi", usage=None)).end()


@pytest.mark.parametrize("target", FAULTS)
async def test_a_stage_that_fails_is_skipped_and_the_guard_holds(start, monkeypatch, log, target):
    (stage, still_fits), proxy = FAULTS[target], await start(window=WINDOW)
    await proxy.client.post("/api/context/notes", json={"text": "The nightly export fails on Mondays."})
    with monkeypatch.context() as patch:
        patch.setattr(f"trimtab.{target}", explode)
        for dialect in CHAT_DIALECTS:
            # Text of this test's own: messages are cached with their counts.
            task = f"Find out why the nightly export fails. {SECRET} {target} {dialect}"
            for history, served in ((run(1, task=task), True), (run(12, task=task), still_fits)):
                serve_blindly(proxy, dialect)
                response = await proxy.chat(history, dialect, tools=TOOLS)
                assert response.status_code == (200 if served else 400), (dialect, response.text)
                if served:
                    assert read_reply(dialect, response.content).text == "hi"
                else:
                    assert f"maximum context length is {WINDOW}" in error_in(dialect, response.json())
            serve_blindly(proxy, dialect)
            # Another conversation, since one that is under way keeps its cuts in shadow.
            body = body_of(dialect, run(12, task=f"In shadow. {task}"), tools=TOOLS)
            response = await proxy.client.post(PATHS[dialect], content=body, headers={"x-trimtab-mode": "shadow"})
            assert (response.status_code, proxy.upstream.prompts.pop().body) == (200, body)
    assert all(seen.conversation.tokens < WINDOW and SECRET in seen.text for seen in proxy.upstream.prompts)
    metrics = await proxy.metrics()
    assert metrics.total("fail_opens_total", stage=stage) >= len(CHAT_DIALECTS)
    assert f"{stage} failed: RuntimeError" in log.text
    assert SECRET not in log.text


@pytest.mark.parametrize(
    "target",
    [
        "dialects.endpoint.Endpoint.parse",
        "conversation.model.count_tokens",
        "dialects.ollama.GenerateRequest.render",
    ],
)
async def test_a_flat_prompt_stays_guarded_too(start, monkeypatch, target):
    proxy = await start("guard: {on_overflow: grow}", window=WINDOW, maximum=4 * WINDOW if "render" in target else None)
    monkeypatch.setattr(f"trimtab.{target}", explode)
    serve_blindly(proxy, "generate")
    assert (await proxy.chat(opening(), "generate")).status_code == 200
    assert (await proxy.chat(opening(prose(1, 600)), "generate")).status_code == 400
    assert (await proxy.metrics()).total("fail_opens_total") >= 1


async def test_images_do_not_count_as_text_when_the_parser_fails(start, monkeypatch):
    proxy = await start(window=WINDOW)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 50_000}}
    monkeypatch.setattr("trimtab.dialects.endpoint.Endpoint.parse", explode)
    for dialect in CHAT_DIALECTS:
        serve_blindly(proxy, dialect)
        assert (await proxy.chat([{"role": "user", "content": [image]}], dialect)).status_code == 200


@pytest.mark.parametrize("table", ["ON_ARRIVAL", "TO_SAVE", "AFTER_A_CUT"])
async def test_proposers_that_fail_are_skipped_and_the_prompt_is_still_fitted(start, monkeypatch, log, table):
    labels, proxy = {label for label, *_ in getattr(decide, table)}, await start(window=WINDOW)
    monkeypatch.setattr(decide, table, tuple((label, explode) for label in labels))
    sent = await proxy.sent(run(12), tools=TOOLS)
    assert sent.conversation.tokens < WINDOW and "tokens cleared" in sent.text
    assert (await proxy.metrics()).by("stage", "fail_opens_total") == dict.fromkeys(labels, 1)
    assert SECRET not in "".join(line.getMessage() for line in log.records)


@pytest.mark.parametrize("method", ["__init__", "feed", "end_round"])
async def test_reading_a_reply_on_the_side_never_breaks_it(start, monkeypatch, method):
    proxy = await start()
    monkeypatch.setattr(f"trimtab.dialects.reply.Splicer.{method}", explode)
    for dialect, path in PATHS.items():
        for stream, pieces in ((True, wire.reply_events(dialect, "hi")), (False, [wire.reply_body(dialect, "hi")])):
            feed_for(proxy, dialect, stream).write(*pieces).end()
            assert (await streamed(proxy.client, path, body_of(dialect, stream=stream)))[1:] == (b"".join(pieces), True)
    assert (await proxy.metrics()).by("stage", "fail_opens_total") == {"reply": 10}


async def test_a_fault_between_hidden_rounds_is_an_error_in_the_clients_shape(start, monkeypatch, log):
    proxy = await start(CLEARING)
    monkeypatch.setattr("trimtab.engine.planner.Planner.with_answers", explode)
    for dialect in CHAT_DIALECTS:
        for stream in (False, True):
            proxy.upstream.script.append({"calls": [("context_recall", {"ref": "r1"})]})
            body = body_of(dialect, run(3), tools=TOOLS, stream=stream)
            response, received, whole = await streamed(proxy.client, PATHS[dialect], body)
            assert (response.status_code, whole) == ((200, False) if stream else (502, True))
            assert b"Its log says where" in received and b"context_" not in received
    assert await outcomes(proxy, 8) == {"broken": 4, "rejected": 4}
    assert SECRET not in log.text


async def test_a_hidden_turn_that_cannot_be_added_still_ends_in_a_reply(start, monkeypatch):
    proxy = await start(CLEARING)
    monkeypatch.setattr("trimtab.rewrite.propose.answers.answered", explode)
    for dialect in CHAT_DIALECTS:
        proxy.upstream.script.append({"calls": [("context_recall", {"ref": "r1"})]})
        assert read_reply(dialect, (await proxy.chat(run(3), dialect, tools=TOOLS)).content)[:3] == ("ok", [], 1)
    assert (await proxy.metrics()).by("stage", "fail_opens_total") == {"own_tools": 4}


async def test_a_fault_in_fitting_tighter_gives_the_upstreams_own_error(start, monkeypatch):
    async def overflow(request):
        return web.Response(status=400, text='{"error": "prompt is too long"}')

    proxy = await start()
    monkeypatch.setattr("trimtab.engine.guard.window.Window.learn_from_overflow", explode)
    proxy.upstream.script.append(overflow)
    assert (await proxy.chat(run(3))).json() == {"error": "prompt is too long"}
    assert (await proxy.metrics()).by("stage", "fail_opens_total") == {"rewrite": 1}


async def test_broken_metrics_fail_no_request(start, monkeypatch):
    proxy = await start()
    monkeypatch.setattr("prometheus_client.Counter.inc", explode)
    monkeypatch.setattr("prometheus_client.Gauge.inc", explode)
    assert (await proxy.chat(opening())).status_code == 200
    assert (await proxy.client.post("/v1/completions", json={})).json() == {"error": "not found"}


async def test_a_fault_in_our_own_routes_is_no_500(start, monkeypatch, log):
    proxy = await start()
    with monkeypatch.context() as patch:
        patch.setattr("trimtab.notes.notebook.Notebook.list", explode)
        patch.setattr("trimtab.telemetry.metrics.Metrics.render", explode)
        for path in ("/api/context/notes", "/metrics"):
            response = await proxy.client.get(path)
            assert (response.status_code, "Its log says where" in response.text) == (502, True)
    assert (await proxy.metrics()).by("stage", "fail_opens_total") == {"request": 2}
    assert SECRET not in log.text
