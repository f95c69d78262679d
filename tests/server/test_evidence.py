"""What the guard learns, from which requests, and for whom."""

import sqlite3
from contextlib import closing

import pytest
from aiohttp import web

from tests.support.histories import TOOLS, assistant, opening, prose, run, user
from trimtab.store.base import StoreUnavailable

PICTURE = {"type": "image_url", "image_url": {"url": "https://pictures.example/a.png"}}
PDF = {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERi0="}}
TEXT = [user(prose(1, 120))]
ANA, BEN = {"authorization": "Bearer key-of-ana"}, {"authorization": "Bearer key-of-ben"}


def beside(part, lines=120, count=1):
    return [user([{"type": "text", "text": prose(1, lines)}, *[part] * count])]


def billed(ratio):
    return lambda seen: {"text": "ok", "usage": (round(seen.conversation.tokens * ratio), 1)}


def overflow(window):
    async def handler(request):
        words = f"This model's maximum context length is {window} tokens."
        return web.json_response({"error": {"message": words, "code": "context_length_exceeded"}}, status=400)

    return handler


async def ratio_for(proxy, **options):
    """The ratio that the guard applies to this caller. The request's own reply teaches nothing."""
    proxy.upstream.script.append({"text": "ok", "usage": (0, 1)})
    response = await proxy.chat(TEXT, **options)
    return round(int(response.headers["x-trimtab-tokens-sent"]) / proxy.upstream.last.conversation.tokens, 2)


async def taught(proxy, ratio, messages=TEXT, **options):
    proxy.upstream.script.append(billed(ratio))
    await proxy.sent(messages, **options)
    await proxy.idle()


async def is_cut(proxy, task, **options):
    await proxy.idle()
    return (await proxy.sent(run(6, task=task), tools=TOOLS, **options)).conversation.tokens < 3000


async def test_a_ratio_holds_on_every_replica_and_for_its_caller_alone(start, tmp_path):
    one = await start(teams={"ops": ""})
    other = await start(teams={"ops": ""}, upstream=one.upstream)
    await taught(one, 1.5, headers=ANA)
    assert [await ratio_for(proxy, headers=ANA) for proxy in (one, other)] == [1.5, 1.5]
    for caller in (
        {"headers": BEN},
        {},
        {"headers": ANA, "team": "ops"},
        {"headers": ANA, "model": "another"},
        {"headers": ANA, "user": "cy"},
        {"headers": ANA | {"x-trimtab-user": "cy"}},
    ):
        assert await ratio_for(one, **caller) == 1
    await taught(other, 2.5, headers=ANA)
    assert await ratio_for(one, headers=ANA) == 2
    with closing(sqlite3.connect(start.folder / "store.db")) as store:
        dump = "\n".join(store.iterdump()).lower()
    assert "ratio:" in dump and "key-of-ana" not in dump and b"key-of-ana".hex() not in dump


@pytest.mark.parametrize("ratio", [0.5, 2])
@pytest.mark.parametrize("part", [PICTURE, PDF])
async def test_a_prompt_with_media_teaches_no_ratio(start, part, ratio):
    proxy = await start()
    await taught(proxy, ratio, beside(part))
    assert await ratio_for(proxy) == 1


async def test_a_built_in_tool_teaches_no_ratio(start):
    proxy = await start()
    await taught(proxy, 2, tools=[{"type": "web_search"}])
    assert await ratio_for(proxy) == 1


async def test_usage_that_is_summed_over_passes_teaches_no_ratio(start):
    async def searched(request):
        usage = {"input_tokens": 5000, "output_tokens": 1, "server_tool_use": {"web_search_requests": 1}}
        reply = {"type": "message", "role": "assistant", "content": [], "stop_reason": "end_turn", "usage": usage}
        return web.json_response(reply)

    proxy = await start()
    proxy.upstream.script.append(searched)
    await proxy.sent(TEXT, "messages")
    assert await ratio_for(proxy) == 1


@pytest.mark.parametrize(("ratio", "learned"), [(0.5, 1), (1.5, 1.5)])
async def test_reasoning_that_a_template_may_drop_can_only_raise_the_ratio(start, ratio, learned):
    proxy = await start()
    await taught(proxy, ratio, [*TEXT, assistant("Yes.") | {"reasoning_content": prose(2, 50)}, user("Why?")])
    assert await ratio_for(proxy) == learned


async def test_a_steady_ratio_is_written_once_and_a_dead_store_loses_nothing(start, monkeypatch):
    proxy, written = await start(), []
    store, write = proxy.app.runtime.store, proxy.app.runtime.store.write

    async def watched(drafts, *rest, **options):
        written.extend(key for key in drafts if key.startswith("ratio:"))
        return await write(drafts, *rest, **options)

    async def dead(keys):
        raise StoreUnavailable

    monkeypatch.setattr(store, "write", watched)
    for ratio in (1.5, 1.499, 1.501, 1.5):
        await taught(proxy, ratio)
    assert len(written) == 1
    with monkeypatch.context() as outage:
        outage.setattr(store, "read", dead)
        await taught(proxy, 2, headers=BEN)
        assert (await ratio_for(proxy, headers=BEN), len(written)) == (2, 1)
    await taught(proxy, 2, headers=BEN)
    assert len(written) == 2


async def test_a_window_holds_for_an_hour_on_every_replica_for_that_key_and_those_betas(start):
    one = await start("extends: lossless")
    other = await start("extends: lossless", upstream=one.upstream)
    betas = ANA | {"anthropic-beta": "a, b"}
    one.upstream.script.append(overflow(3000))
    assert await is_cut(one, "First.", headers=betas)
    await one.idle()
    assert await is_cut(other, "Second.", headers=ANA | {"anthropic-beta": "b,a"})
    for number, headers in enumerate((ANA, betas | BEN, ANA | {"anthropic-beta": "a,b,context-1m"})):
        assert not await is_cut(one, f"Task {number}.", headers=headers)
    engine = other.app.runtime.engine
    later = engine.clock() + 3601
    object.__setattr__(engine, "clock", lambda: later)
    assert not await is_cut(other, "Last.", headers=betas)


async def test_an_error_about_a_prompt_far_too_short_to_overflow_teaches_no_window(start):
    proxy = await start("extends: lossless")
    proxy.upstream.script.append(overflow(3000))
    await proxy.chat(opening())
    assert not await is_cut(proxy, "Next.")


@pytest.mark.parametrize(("window", "status"), [(None, 200), (4096, 400)])
async def test_media_of_a_guessed_size_is_left_to_a_server_that_never_cuts(start, window, status):
    proxy = await start("guard: {window: 4096}", window=window)
    assert (await proxy.chat(beside(PICTURE, count=10))).status_code == status
    assert (await proxy.chat(beside(PICTURE, lines=400))).status_code == 400


async def test_a_learned_ratio_refuses_near_the_limit_only_what_is_beyond_doubt(start):
    proxy = await start("guard: {window: 8000}")
    await taught(proxy, 1.6)
    proxy.upstream.script += [{"text": "ok", "usage": (0, 1)}] * 3
    statuses = [(await proxy.chat([user(prose(2, lines))])).status_code for lines in (340, 420)]
    assert statuses == [200, 400]
    assert proxy.upstream.last.conversation.tokens * 1.6 > 8000
