import json

import pytest

from tests.support.edge import CLEARING, body_of, both_kinds, error_in, eventually
from tests.support.histories import TOOLS, run
from tests.support.proxy import FakeUpstream
from tests.support.wire import PATHS
from trimtab.policy.folder import SETTLE_SECONDS
from trimtab.policy.source import hash_key
from trimtab.server.runtime import POLICY_POLL_SECONDS

LOCKED = f"api_keys_sha256: [{hash_key('key-of-locked')}]\n"
ROUTES = [
    *(("POST", path, body_of(dialect), dialect) for dialect, path in PATHS.items()),
    ("GET", "/v1/models", b"", "openai"),
    ("GET", "/api/context/notes", b"", "ollama"),
    ("GET", "/api/context/summary", b"", "ollama"),
    ("GET", "/api/context/budget", b"", "ollama"),
    ("POST", "/api/context/notes", b'{"text": "x"}', "ollama"),
    ("POST", "/api/context/inspect", body_of("openai"), "ollama"),
    ("POST", "/api/context/trace/compress", b'{"trace": []}', "ollama"),
    ("DELETE", "/api/context/notes/x", b"", "ollama"),
]


@pytest.fixture
async def elsewhere(start):
    return await start.enter_async_context(FakeUpstream().running())


@pytest.mark.parametrize(
    ("team", "prefix", "headers"),
    [
        ("open", "/t/open", {}),
        ("open", "", {"x-trimtab-team": "open", "authorization": "Bearer any"}),
        ("locked", "", {"authorization": "bearer key-of-locked"}),
        ("locked", "", {"x-api-key": "key-of-locked"}),
        ("locked", "/t/locked", {"authorization": "Bearer placeholder", "x-api-key": "key-of-locked"}),
    ],
)
async def test_a_team_is_chosen_alike_on_every_route(start, elsewhere, team, prefix, headers):
    own = f"upstream: {elsewhere.url}/v1\n"
    proxy = await start(CLEARING, teams={"open": own + CLEARING, "locked": own + CLEARING + LOCKED})
    labels = {"x-trimtab-user": "u", "X-Trimtab-Conversation": "c", "x-trimtab-mode": "enforce", "x-trimtab-new": "1"}
    options = {"headers": headers | labels}
    for dialect, path in PATHS.items():
        for body in both_kinds(dialect):
            assert (await proxy.client.post(prefix + path, content=body, **options)).status_code == 200
            assert elsewhere.last.target == path
            assert all(elsewhere.last.headers[name] == headers[name] for name in headers.keys() - {"x-trimtab-team"})
    await proxy.client.get(prefix + "/api/tags?x=1", **options)
    assert elsewhere.others[-1].target == "/api/tags?x=1"
    assert not proxy.upstream.prompts and not proxy.upstream.others
    assert not [
        name for seen in elsewhere.prompts + elsewhere.others for name in seen.headers if "trimtab" in name.lower()
    ]
    assert (await proxy.metrics()).by("team", "requests_total") == {team: 10}
    await proxy.client.post(prefix + "/api/context/notes", json={"text": "Ours alone."}, headers=headers)
    assert (await proxy.client.get(prefix + "/api/context/summary", **options)).json()["team"] == team
    assert "Ours alone." in (await proxy.client.get(prefix + "/api/context/notes", **options)).text
    assert (await proxy.client.get("/api/context/notes")).json() == {"notes": []}


async def test_a_wrong_key_or_name_gets_a_clear_error_on_every_route(start):
    proxy = await start(teams={"open": "", "locked": LOCKED})
    mistakes = [
        ("/t/locked", {}, 401, "needs an API key"),
        ("/t/locked", {"x-trimtab-mode": "shadow"}, 401, "needs an API key"),
        ("", {"x-trimtab-team": "locked", "authorization": "Bearer wrong"}, 401, "not one of"),
        ("/t/locked", {"x-api-key": hash_key("key-of-locked")}, 401, "not one of"),
        ("/t/open", {"x-api-key": "key-of-locked"}, 403, "another team"),
        ("/t/opne", {}, 404, "No team"),
        ("/t/", {}, 404, "no team's name"),
        ("/t/%ff%00", {}, 404, "No team"),
        ("", {"x-trimtab-team": "../locked"}, 404, "No team"),
        ("/t/open", {"x-trimtab-team": "locked"}, 400, "different teams"),
        ("", {"x-trimtab-mode": "shadwo"}, 400, "'shadow'"),
    ]
    for prefix, headers, status, words in mistakes:
        for method, path, body, dialect in ROUTES:
            response = await proxy.client.request(method, prefix + path, content=body, headers=headers)
            assert (response.status_code, words in error_in(dialect, response.json())) == (status, True), (prefix, path)
    assert not proxy.upstream.prompts and not proxy.upstream.others


async def test_probes_and_metrics_need_no_key(start):
    proxy = await start(LOCKED)
    assert (await proxy.client.get("/v1/models")).status_code == 401
    assert [(await proxy.client.get(path)).status_code for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3


async def test_a_model_can_have_its_own_settings_and_upstream(start, elsewhere):
    models = {"tiny*": {"guard": {"window": 1000, "on_overflow": "refuse"}}, "far": {"upstream": elsewhere.url}}
    proxy = await start("extends: lossless\nmodels: " + json.dumps(models))
    for dialect in PATHS:
        replies = [await proxy.chat(run(3), dialect, model=model) for model in ("m", "tiny:1b", "far")]
        assert [reply.status_code for reply in replies] == [200, 400, 200]
    assert [seen.json["model"] for seen in proxy.upstream.prompts + elsewhere.prompts] == ["m"] * 5 + ["far"] * 5


async def test_edits_apply_while_serving_and_a_broken_file_keeps_the_last_good_policy(start, log):
    assert 2 * POLICY_POLL_SECONDS + SETTLE_SECONDS < 2
    proxy = await start(teams={"web": ""})
    folder = proxy.app.runtime.config.policy_folder

    async def clears():
        return "ref=" in (await proxy.sent(run(3), team="web", tools=TOOLS)).text

    async def broken():
        return (await proxy.metrics()).by("team", "policy_broken")

    async def mended():
        return not await broken()

    assert not await clears()
    (folder / "web.yaml").write_text(CLEARING)
    await eventually(clears)
    (folder / "web.yaml").write_text("results: {keep_lats: 1}")
    assert await eventually(broken) == {"web": 1}
    assert await clears()
    assert [line for line in log.messages if "web.yaml:1" in line and "keep_last" in line]
    (folder / "web.yaml").write_text(LOCKED)
    await eventually(mended)
    assert (await proxy.chat(run(1), team="web")).status_code == 401


@pytest.mark.parametrize(
    "path", ["/t/web//v1/chat/completions", "/t/web/v1/chat/completions/", "/t/web/v1//chat/completions"]
)
async def test_a_stray_slash_keeps_the_team_and_the_guard(start, path):
    proxy = await start(teams={"web": ""})
    response = await proxy.client.post(path, json={"model": "m", "messages": [{"role": "user", "content": "Hi"}]})
    assert response.status_code == 200 and proxy.upstream.last.target == "/v1/chat/completions"
    assert (await proxy.metrics()).by("team", "requests_total") == {"web": 1}
