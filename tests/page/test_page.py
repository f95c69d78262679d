"""The page in Chromium, on ledgers that a running proxy wrote."""

import asyncio
import hashlib
import json
import os
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlencode, urlsplit
from zoneinfo import ZoneInfo

import pytest
from playwright.async_api import expect

from tests.support.example_trace import example_runs
from tests.support.histories import TOOLS, opening, prose, requests_of, step, tool, user
from tests.support.ledger import entry, file
from trimtab.conversation.decision import Decision
from trimtab.conversation.tokens import count_tokens
from trimtab.ledger.reader import LedgerReader, Viewer
from trimtab.ledger.totals import dollars
from trimtab.ledger.why_query import read_why

pytestmark = pytest.mark.slow

PRICED = "prices: {input: 5, output: 25}\ncache: {read_price: 0.5, breaks: always}\nrecord: prompts\n"
HOSTILE = "\"'></bdi></pre></title></svg><img src=x onerror=alert(1)><script>alert(1)</script>&lt;"
ADMIN_KEY = "a-long-and-random-admin-key"
AGENT = """
import os, sys, urllib.request
url, headers = os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"User-Agent": "depot-bot/1.0"}
urllib.request.urlopen(urllib.request.Request(url, sys.stdin.buffer.read(), headers)).read()
"""
OUR_TAGS = """a b bdi br button code dd del details div dl dt form h1 h2 h3 header input ins label li line main nav
noscript ol p path pre rect section span strong summary svg table tbody td text th thead time title tr ul"""


async def opened(page, url=None):
    if url:
        await page.goto(url)
    await page.wait_for_selector("html.ready")
    return await page.inner_text("main")


async def follow_by_keyboard(page, selector):
    for _ in range(90):
        await page.keyboard.press("Tab")
        if await page.evaluate("selector => document.activeElement.matches(selector)", selector):
            async with page.expect_navigation():
                await page.keyboard.press("Enter")
            return await opened(page)
    raise AssertionError(f"Tab does not reach {selector}")


async def clicked(page, locator):
    async with page.expect_navigation():
        await locator.first.click()
    return await opened(page)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


async def entered(page, key):
    await clicked(page, link(page, "Key"))
    await page.locator("#key").fill(key)
    return await clicked(page, page.get_by_role("button", name="Open"))


async def fits_a_phone(page):
    await page.set_viewport_size({"width": 360, "height": 700})
    boxes = "[document.documentElement, ...document.querySelectorAll('.table')]"
    return await page.evaluate(f"{boxes}.every(box => box.scrollWidth <= box.clientWidth)")


async def test_a_real_run_from_the_saving_to_the_text_of_a_cut(start, page):
    proxy = await start(PRICED)
    assert "trimtab run -- claude" in await opened(page, f"{proxy.url}/trimtab/")
    assert f"OPENAI_BASE_URL={proxy.url}/v1" in await opened(page) and await fits_a_phone(page)

    example = example_runs()[0]
    for messages in requests_of(example["messages"][:-1]):
        await proxy.chat(messages, tools=example["tools"], headers={"x-session-id": "alert-7"})
    entries = (await proxy.client.get("/api/context/requests")).json()["requests"]
    saved = sum(one["direct_usd"] - one["sent_usd"] for one in entries)
    await opened(page, f"{proxy.url}/trimtab/")
    assert saved > 0 and (await page.inner_text("h1")).startswith(f"trimtab saved {dollars(saved)}, ")
    assert await page.locator("h2").all_inner_texts() == [
        "By day",
        f"Where the {dollars(sum(one['sent_usd'] for one in entries))} went",
        "By model",
        "Conversations",
    ]
    assert await page.locator(".chart .saved").count() == 1 and await fits_a_phone(page)

    assert "alert-7" in await follow_by_keyboard(page, "a.name")
    assert await page.locator(".chart .break").count() == sum(bool(one["breaks"]) for one in entries) > 0
    assert await page.locator(".chart .observations").count() == 1 and await fits_a_phone(page)

    clearing = next(one for one in entries if any(cut["stage"] == "clear" for cut in one["decisions"]))
    text = await follow_by_keyboard(page, f"td a[href*='{clearing['id']}']")
    assert all(cut["reason"] in text for cut in clearing["decisions"]) and "Cut earlier" in text
    assert "tokens cleared" in "".join(await page.locator("ins").all_text_contents())
    assert await page.locator("del").count() > 3 and await fits_a_phone(page)
    assert f"{datetime.fromisoformat(clearing['time']).astimezone(ZoneInfo('Europe/Berlin')):%H:%M:%S}" in text


async def test_hostile_text_in_every_field_stays_text(start, page):
    proxy = await start(PRICED + "results: {keep_last: 1}\nrollout: 0.999")
    labels = {"x-trimtab-user": HOSTILE, "x-trimtab-conversation": HOSTILE}
    result = f"{HOSTILE}\u202e\x00\ud800\n{prose(0, 200)}"
    messages = [user(HOSTILE), *step(0, result, name=HOSTILE, arguments={HOSTILE: HOSTILE}), *step(1, "ok")]
    reply = await proxy.chat(messages, tools=[*TOOLS, tool(HOSTILE, HOSTILE)], model=HOSTILE, headers=labels)
    fields = dict.fromkeys(("user", "conversation", "thread", "model", "error"), HOSTILE)
    fields |= {"agent": HOSTILE, "project": HOSTILE}
    fields |= {name: [HOSTILE] for name in ("breaks", "own_calls", "failed_stages")}
    fields |= {name: {HOSTILE: 5} for name in ("usage", "layers", "removed")}
    made_up = entry(**fields, decisions=[Decision(0, HOSTILE, HOSTILE, HOSTILE, 5)], idle_seconds=900, status=500)
    await file(proxy.app.runtime.store, [made_up])

    views = [{}, {"view": "requests"}, {"user": HOSTILE}, {"find": HOSTILE}, {"request": made_up.id}]
    views += [dict.fromkeys(("sort", "page", "only", "of_user"), HOSTILE) | {"by": "project"}]
    views += [{"user": HOSTILE, "conversation": HOSTILE}, {"request": reply.headers["x-trimtab-request-id"]}]
    for view in [{name: f"{HOSTILE}?"} for name in ("since", "until", "team", "find", "request", "view")] + views:
        await opened(page, f"{proxy.url}/trimtab/?{urlencode(view)}")
        tags = await page.evaluate("[...document.querySelectorAll('body *')].map(node => node.localName)")
        assert set(tags) <= set(OUR_TAGS.split())
        assert await page.locator("[onerror], [style], [href]:not([href^='?'], [href^='#'], link)").count() == 0
        if view in views:
            assert HOSTILE in await page.text_content("main"), view
            assert await fits_a_phone(page), view
    assert HOSTILE + r"\u202e\x00" in await page.get_by_role("region", name="Before").first.text_content()


async def test_a_team_with_keys_asks_for_one(start, page):
    proxy = await start(teams={"web": f"{PRICED}api_keys_sha256: [{hashlib.sha256(b'k1').hexdigest()}]"})
    await proxy.chat([user("Hi")], headers={"authorization": "Bearer k1", "x-session-id": "private-1"})
    assert "needs its API key" in await opened(page, f"{proxy.url}/t/web/trimtab/")
    for key, answer in (("wrong", "not one of this team's keys"), ("k1", "trimtab saved")):
        assert "private-1" not in await page.content()
        await page.get_by_label("The key that its clients send").fill(key)
        await page.keyboard.press("Enter")
        await expect(page.locator("h1")).to_contain_text(answer)
    assert "What the model read" in await follow_by_keyboard(page, "a.name")
    assert "k1" not in page.url and await page.context.cookies() == []
    await page.get_by_role("link", name="Key", exact=True).click()
    await opened(page)
    await page.get_by_role("button", name="Forget the key").click()
    await expect(page.locator("h1")).to_contain_text("needs its API key")


async def test_a_loss_a_pause_and_the_requests_of_a_given_minute(start, page):
    proxy = await start(teams={"web": ""})
    then = datetime.now(UTC).replace(second=20, microsecond=0) - timedelta(days=1)
    old = entry(time=round(then.timestamp() * 1e6), team="web", sent_usd=1.5)
    await file(proxy.app.runtime.store, [old, entry(team="web", sent_usd=1.5, idle_seconds=86_400, step=1)])
    assert "trimtab lost $1.00, 50% of a direct bill of $2.00." in await opened(page, f"{proxy.url}/trimtab/")
    assert await page.locator(".chart .lost").count() == 2
    assert (
        "after 24.0 h" in await follow_by_keyboard(page, "a.name") and await page.locator(".chart .pause").count() == 1
    )
    await opened(page, f"{proxy.url}/trimtab/?view=requests")
    await page.get_by_label("Up to").fill(f"{then.astimezone(ZoneInfo('Europe/Berlin')):%Y-%m-%dT%H:%M}")
    await page.get_by_role("button", name="Go").click()
    await expect(page.locator("a.request")).to_have_count(1)
    await expect(page.locator("a.request")).to_have_attribute("href", re.compile(f"request={old.id}"))


async def test_conversations_sort_and_keep_their_cost_in_sight_on_a_phone(start, page):
    proxy = await start()
    known = {"agent": "Claude Code", "project": "a-project-with-quite-a-long-name", "user": "someone@example.com"}
    entries = [
        entry(3 * 86_400, conversation="old", direct_usd=90, sent_usd=80),
        entry(300, conversation="dear-" + "0123456789" * 4, direct_usd=1300, sent_usd=1234.5, **known),
        entry(200, conversation="thrifty", direct_usd=500, sent_usd=2),
        entry(100, conversation="old"),
        entry(50, conversation="shadowed", mode="shadow", direct_usd=7, sent_usd=3),
    ]
    await file(proxy.app.runtime.store, entries)
    await page.set_viewport_size({"width": 390, "height": 800})
    text = await opened(page, f"{proxy.url}/trimtab/?since=24h")
    assert "Claude Code" in text and known["project"] in text and "$1,234.50" in text
    assert "$1,244.10" in await page.inner_text(".tiles")
    orders = {"Dearest": "dear shad thri old", "Most saved": "thri dear shad old", "Newest": "shad old thri dear"}
    for order, names in orders.items():
        await clicked(page, link(page, order))
        assert [name[:4] for name in await page.locator("a.name").all_inner_texts()] == names.split()
    assert await fits_a_phone(page)
    assert "saved $0.40" in await clicked(page, link(page, "old"))
    assert "saved $10.40" in await clicked(page, link(page, "7 days"))
    await clicked(page, link(page, "trimtab"))
    await clicked(page, link(page, "Project"))
    assert known["project"] in await page.inner_text("#groups") and await fits_a_phone(page)


async def test_the_page_gives_the_causes_and_the_advice_that_why_gives(start, page):
    proxy = await start()
    fields = {"causes": {"prefix_changed": 0.5, "output": 0.1}, "avoidable": 0.45, "not_cut": "no_break_pays"}
    await file(proxy.app.runtime.store, [entry(changed=f"the tool {HOSTILE}", **fields)])
    why = await read_why(LedgerReader(proxy.app.runtime.store.ledger), Viewer(["default"]), 0)
    for view in ("", "?conversation=c"):
        await opened(page, f"{proxy.url}/trimtab/{view}")
        rows = await page.get_by_role("table", name="Causes").locator("tbody tr").all_text_contents()
        assert all(cause.advice in row for cause, row in zip(why.causes, rows, strict=True))
        assert HOSTILE in rows[0] and "$0.50" in rows[0] and await fits_a_phone(page)
        assert "no cut would have paid" in await page.text_content("#why")


async def test_what_was_paid_by_day_includes_shadow_traffic(start, page):
    proxy = await start()
    await file(proxy.app.runtime.store, [entry(), entry(mode="shadow", direct_usd=3, sent_usd=2)])
    await opened(page, f"{proxy.url}/trimtab/")
    assert "$3.60 paid, $0.40 saved" in await page.text_content(".chart .hover")
    paid, saved = [int(await page.get_attribute(f".chart .{kind}", "height")) for kind in ("paid", "saved")]
    assert 8 < paid / saved < 10 and await page.locator(".chart .would-save").count() == 1


async def test_filters_and_the_chosen_time_survive_every_link_and_go(start, page):
    proxy = await start(teams={"web": ""})
    then = datetime.now(ZoneInfo("Europe/Berlin")) - timedelta(hours=2)
    own = [
        entry(9000, team="web", user="ann", outcome="disconnected", conversation="talk"),
        entry(team="web", user="ann"),
    ]
    await file(proxy.app.runtime.store, [*own, entry(9000, team="web", user="bob"), entry(9000, user="ann")])
    await opened(page, f"{proxy.url}/trimtab/?team=web&user=ann&since=24h&sort=cost")
    await clicked(page, link(page, "Requests"))
    await page.get_by_label("Up to").fill(minute := f"{then:%Y-%m-%dT%H:%M}")
    await clicked(page, page.get_by_role("button", name="Go"))
    (row,) = await page.locator("tbody tr").all_inner_texts()
    assert all(word in row for word in ("web", "ann", "talk", "the client hung up"))
    chosen = parse_qs(urlsplit(page.url).query)
    del chosen["view"]
    assert set(chosen) == {"team", "user", "since", "sort", "until"}
    for onward in (page.locator("a.request"), link(page, "its conversation"), link(page, "trimtab")):
        await clicked(page, onward)
        for href in await page.locator("a[href^='?']:not(.chip, .switch a)").evaluate_all(
            "all => all.map(a => a.getAttribute('href'))"
        ):
            assert parse_qs(urlsplit(href).query).items() >= chosen.items(), href
    await page.get_by_label("Find").fill("talk")
    async with page.expect_navigation():
        await page.keyboard.press("Enter")
    assert "Conversation talk" in await opened(page)
    await clicked(page, link(page, "Requests"))
    assert await page.input_value("#until") == minute and await page.locator("a.request").count() == 1


async def test_the_admin_sees_all_teams_and_the_open_page_says_what_it_leaves_out(start, page):
    proxy = await start(teams={"web": f"api_keys_sha256: [{hashlib.sha256(b'k1').hexdigest()}]"}, admin_key=ADMIN_KEY)
    await file(proxy.app.runtime.store, [entry(conversation="public"), entry(team="web", conversation="private-1")])
    text = await opened(page, f"{proxy.url}/trimtab/")
    assert "1 locked team is left out" in text and "public" in text and "web" not in text
    assert "private-1" not in await entered(page, "wrong")
    await expect(page.get_by_role("alert")).to_contain_text("neither the proxy's --admin-key nor a team's key")
    text = await entered(page, ADMIN_KEY)
    assert "private-1" in text and "public" in text and "locked team" not in text


async def test_cuts_are_on_their_requests_scale_when_the_models_tokenizer_is_not_ours(start, page):
    proxy = await start(PRICED + "results: {keep_last: 1, compact: off}")
    messages = opening()
    for number in range(10):
        messages += step(number, f"result number {number}\n{prose(number, 300)}")
        proxy.upstream.script.append(lambda seen: {"text": "ok", "usage": (seen.conversation.tokens * 6 // 10, 5)})
        await proxy.chat(messages, tools=TOOLS)
    entries = (await proxy.client.get("/api/context/requests")).json()["requests"]
    last, left_out = entries[0], entries[0]["tokens_received"] - entries[0]["tokens_sent"]
    assert last["tokens_sent"] == pytest.approx(last["usage"]["prompt"], rel=0.1)
    assert sum(last["removed"].values()) == pytest.approx(left_out, rel=0.1)

    await opened(page, f"{proxy.url}/trimtab/")
    await clicked(page, page.locator("a.name"))
    assert await page.locator("a.request").count() == 10
    await clicked(page, link(page, "Only cuts"))
    cutting = [one for one in entries if any(cut["tokens"] > 0 for cut in one["decisions"])]
    assert (
        await page.locator("a.request").count() == await page.locator(".events .payback").count() == len(cutting) < 10
    )
    await clicked(page, page.locator("a.request"))
    size = re.search(r"−([\d,]+) tokens", await page.inner_text(".cuts"))[1]
    assert int(size.replace(",", "")) == pytest.approx(0.6 * count_tokens(prose(8, 300)), rel=0.25)
    before, after = (page.get_by_role("region", name=side).first for side in ("Before", "After"))
    assert re.findall(r"result number \d", await before.text_content()) == ["result number 8"]
    assert (await before.bounding_box())["y"] == (await after.bounding_box())["y"]


async def test_from_the_empty_page_through_trimtab_run_to_the_first_figures(start, page, tmp_path):
    store = f"sqlite://{tmp_path}/shared.db"
    proxy = await start(store=store)
    assert "trimtab run -- claude" in await opened(page, f"{proxy.url}/trimtab/")
    rows = json.dumps([{"name": f"row {number}", "size": number} for number in range(200)], indent=4)
    messages = [{"role": "system", "content": "Working directory: /srv/depot"}, user("Count."), *step(0, rows)]
    body = json.dumps({"model": "gpt-4o", "messages": messages, "tools": TOOLS})
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "OPENAI_BASE_URL": f"{proxy.upstream.url}/v1"}
    words = [sys.executable, "-m", "trimtab", "run", "--store", store, "--", sys.executable, "-c", AGENT]
    done = await asyncio.to_thread(subprocess.run, words, input=body, env=env, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    await page.reload()
    text = await opened(page)
    assert re.search(r"trimtab saved \$0\.\d+, \d+% of", text) and "depot-bot" in text and await fits_a_phone(page)


async def test_the_policy_allows_only_the_pages_own_script_and_style(start):
    policy = (await (await start()).client.get("/trimtab/")).headers["content-security-policy"]
    assert re.match(r"default-src 'none'; script-src 'sha256-[\w+/=]+'; style-src 'sha256-[\w+/=]+';", policy)
