"""The page in Chromium, on ledgers that a running proxy wrote."""

import hashlib
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from playwright.async_api import expect

from tests.support.example_trace import example_runs
from tests.support.histories import TOOLS, prose, requests_of, step, tool, user
from tests.support.ledger import entry, file
from trimtab.ledger.entry import Cut
from trimtab.ledger.totals import dollars

PRICED = "prices: {input: 5, output: 25}\ncache: {read_price: 0.5, breaks: always}\nrecord: prompts\n"
HOSTILE = "\"'></bdi></pre></title></svg><img src=x onerror=alert(1)><script>alert(1)</script>&lt;"
OUR_TAGS = """a b bdi br button code dd del details div dl dt form h1 h2 h3 header input ins label li line main nav
noscript ol p path pre rect section span strong summary svg table tbody td text th thead time title tr ul"""


async def opened(page, url=None):
    if url:
        await page.goto(url)
    await page.wait_for_selector("html.ready")
    return await page.inner_text("main")


async def follow_by_keyboard(page, selector):
    for _ in range(60):
        await page.keyboard.press("Tab")
        if await page.evaluate("selector => document.activeElement.matches(selector)", selector):
            async with page.expect_navigation():
                await page.keyboard.press("Enter")
            return await opened(page)
    raise AssertionError(f"Tab does not reach {selector}")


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
    assert await page.locator("h2").all_inner_texts() == ["By day", "By team", "By model", "Conversations"]
    assert await page.locator(".chart .saved").count() == 1 and await fits_a_phone(page)

    assert "alert-7" in await follow_by_keyboard(page, "a.name")
    assert await page.locator(".chart .break").count() == sum(bool(one["breaks"]) for one in entries) > 0
    assert await page.locator(".chart .observations").count() == 1 and await fits_a_phone(page)

    clearing = next(one for one in entries if any(cut["stage"] == "clear" for cut in one["decisions"]))
    text = await follow_by_keyboard(page, f"td a[href$='{clearing['id']}']")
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
    fields = dict.fromkeys(("user", "conversation", "thread", "model", "outcome", "error", "overflow"), HOSTILE)
    fields |= {name: [HOSTILE] for name in ("breaks", "own_calls", "failed_stages")}
    fields |= {name: {HOSTILE: 5} for name in ("usage", "layers", "removed")}
    made_up = entry(**fields, decisions=[Cut(0, HOSTILE, HOSTILE, HOSTILE, 5)], idle_seconds=900, status=500)
    await file(proxy.app.runtime.store, [made_up])

    views = [{}, {"view": "requests"}, {"user": HOSTILE}, {"find": HOSTILE}, {"request": made_up.id}]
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
    await page.get_by_role("link", name="Key").click()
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
    await expect(page.locator("td a")).to_have_count(1)
    await expect(page.locator("td a")).to_have_attribute("href", f"?request={old.id}")


async def test_the_policy_allows_only_the_pages_own_script_and_style(start):
    policy = (await (await start()).client.get("/trimtab/")).headers["content-security-policy"]
    assert re.match(r"default-src 'none'; script-src 'sha256-[\w+/=]+'; style-src 'sha256-[\w+/=]+';", policy)
