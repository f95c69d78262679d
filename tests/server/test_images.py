"""`results.keep_images`: old screenshots in results go, with a mark."""

import re

import pytest

from tests.support import wire
from tests.support.edge import every_chat_dialect
from tests.support.histories import TASK, TOOLS, assistant, opening, requests_of, step, user
from tests.support.providers_runs import ROUTES, breaks_in, through_proxy

MARK = "[1 old image removed. Don't guess what was shown]"


def url(number):
    return f"data:image/png;base64,SHOT{number:04}"


def shot(number, caption):
    return [
        *([{"type": "text", "text": caption}] if caption else []),
        {"type": "image_url", "image_url": {"url": url(number)}},
    ]


def browsing(steps, captions=True):
    """The user's own picture is number 99."""
    shots = (step(number, shot(number, captions and f"Page {number}."), name="screenshot") for number in range(steps))
    return [*opening(shot(99, TASK)), *(message for messages in shots for message in messages)]


def shots_in(seen):
    return [int(number) for number in re.findall(rb"SHOT(\d{4})", seen.body)]


def keeping(count):
    return f"cache: {{breaks: always}}\nresults: {{keep_images: {count}}}"


@every_chat_dialect
@pytest.mark.parametrize("captions", [True, False])
async def test_only_the_newest_images_stay_and_each_that_goes_leaves_a_mark(start, dialect, captions):
    sent = await (await start(keeping(2))).sent(browsing(5, captions), dialect, tools=TOOLS)
    assert shots_in(sent) == [99, 3, 4]
    unreferenced = [re.sub(r", ref=\w+", "", result) for result in sent.results[:3]]
    assert unreferenced == [f"Page {number}.\n{MARK}" if captions else MARK for number in range(3)]
    assert "removed" not in "".join(sent.results[3:])


@every_chat_dialect
@pytest.mark.parametrize("captions", [True, False])
async def test_an_old_image_comes_back_by_its_ref_and_stays_for_the_next_step(start, dialect, captions):
    proxy, history = await start(keeping(3)), browsing(5, captions)
    proxy.upstream.script.append(
        lambda seen: {"calls": [("context_recall", {"ref": re.search(r"ref=(\w+)", seen.results[0])[1]})]}
    )
    assert shots_in(await proxy.sent(history, dialect, tools=TOOLS)) == [99, 2, 3, 4, 0]
    assert 0 in shots_in(await proxy.sent([*history, assistant("ok"), user("And?")], dialect, tools=TOOLS))


@pytest.mark.parametrize(
    ("policy", "kept"),
    [
        (keeping("auto"), [2, 3, 4]),
        (keeping(0), [4]),  # the model has not seen it yet
        (keeping("off"), [0, 1, 2, 3, 4]),
        ("extends: lossless\ncache: {breaks: always}", [0, 1, 2, 3, 4]),
        (keeping("1, never_clear: [screenshot]"), [0, 1, 2, 3, 4]),
    ],
)
async def test_the_policy_says_how_many_stay(start, policy, kept):
    assert shots_in(await (await start(policy)).sent(browsing(5), tools=TOOLS)) == [99, *kept]


@pytest.mark.parametrize("name", ["messages", "responses"])
async def test_a_long_run_of_screenshots_stays_small_with_few_breaks(start, name):
    route = ROUTES[name]
    provider, proxy, _ = await through_proxy(start, route, "cache: {rule: marks}" if route.ttl else "")
    for messages in requests_of(browsing(40)):
        await proxy.sent(messages, route.dialect, tools=TOOLS, model=route.model)
    assert provider.refused == [] and max(len(shots_in(prompt)) for prompt in provider.prompts) <= 25
    assert 0 < len(breaks_in(provider.prompts)) == (await proxy.metrics()).total("cache_breaks_total") <= 6


async def test_a_computer_calls_screenshot_is_neither_dropped_nor_booked_as_dropped(start):
    """Its item must hold a screenshot, and has no place for a mark."""
    items = [user(TASK)]
    for number in range(5):
        call = {"type": "computer_call", "call_id": f"call_{number}", "action": {"type": "screenshot"}}
        output = {"type": "computer_screenshot", "image_url": url(number)}
        items += [call, {"type": "computer_call_output", "call_id": f"call_{number}", "output": output}]
    proxy = await start(keeping(1))
    body = {"model": "m", "input": items, "tools": [{"type": "computer"}]}
    response = await proxy.client.post(wire.PATHS["responses"], json=body)
    assert proxy.upstream.last.json == body
    assert response.headers["x-trimtab-tokens-sent"] == response.headers["x-trimtab-tokens-received"]
    metrics = await proxy.metrics()
    assert metrics.total("removed_tokens_total") == metrics.total("cache_breaks_total") == 0
