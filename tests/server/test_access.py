import pytest

from tests.support.edge import body_of, error_in
from tests.support.wire import PATHS

LOCAL_HOSTS = [
    "localhost:1",
    "LOCALHOST",
    "127.0.0.1:8",
    "[::1]:8",
    "192.168.1.4",
    "a.localhost",
    "host.docker.internal",
]
FOREIGN_HOSTS = ["evil.example", "localhost.evil.example", "127.0.0.1.evil.example:80", "8.8.8.8", "[", "xlocalhost"]
LOCAL_ORIGINS = ["http://localhost:3000", "https://127.0.0.1", "http://[::1]:8", "vscode-webview://x", "app://."]
FOREIGN_ORIGINS = [
    "https://evil.example",
    "null",
    "http://localhost.evil.example",
    "http://localhost@evil.example",
    "http://[",
]


async def status(proxy, path, **headers):
    return (await proxy.client.get(path, headers=headers)).status_code


@pytest.mark.parametrize("path", ["/v1/models", "/api/context/notes", "/metrics"])
async def test_on_loopback_only_local_hosts_and_origins_come_in(start, path):
    proxy = await start()
    assert {await status(proxy, path, host=host) for host in FOREIGN_HOSTS} == {403}
    assert {await status(proxy, path, origin=origin) for origin in FOREIGN_ORIGINS} == {403}
    assert not proxy.upstream.others
    assert {await status(proxy, path, host=host) for host in LOCAL_HOSTS} == {200}
    assert {await status(proxy, path, origin=origin) for origin in LOCAL_ORIGINS} == {200}


async def test_a_refusal_is_in_the_clients_shape_and_names_the_flag(start):
    proxy = await start()
    for dialect, path in PATHS.items():
        for header, value in (("host", "evil.example"), ("origin", "https://evil.example")):
            headers = {header: value, "x-trimtab-mode": "shadow"}
            response = await proxy.client.post(path, content=body_of(dialect), headers=headers)
            assert response.status_code == 403
            assert f"--allow-{header}s" in error_in(dialect, response.json())
    assert not proxy.upstream.prompts


async def test_more_hosts_and_origins_can_be_admitted(start):
    proxy = await start(allow_hosts=("*.Corp.example",), allow_origins=("https://*.corp.example",))
    assert await status(proxy, "/v1/models", host="llm.corp.example:443", origin="https://chat.corp.example") == 200
    assert await status(proxy, "/v1/models", host="corp.example.evil.example") == 403
    assert await status(proxy, "/v1/models", origin="https://chat.corp.example.evil.example") == 403


async def test_beyond_loopback_the_upstream_judges_its_routes_and_we_judge_ours(start):
    proxy = await start(host="0.0.0.0")
    assert await status(proxy, "/v1/models", host="llm.example", origin="https://site.example") == 200
    assert proxy.upstream.others[-1].headers["origin"] == "https://site.example"
    assert await status(proxy, "/api/context/notes", host="llm.example") == 403
    assert await status(proxy, "/api/context/notes", origin="https://site.example") == 403


async def test_naming_hosts_turns_the_check_on_beyond_loopback(start):
    proxy = await start(host="0.0.0.0", allow_hosts=("trimtab",))
    assert [await status(proxy, "/metrics", host=host) for host in ("trimtab:11435", "evil.example")] == [200, 403]


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
async def test_only_a_page_of_an_admitted_origin_may_read_our_errors(start, host):
    proxy = await start(window=256, host=host, allow_origins=("https://chat.example",))
    too_long = [{"role": "user", "content": "word " * 1000}]
    for origin in (*LOCAL_ORIGINS, "https://chat.example", *FOREIGN_ORIGINS):
        response = await proxy.chat(too_long, headers={"origin": origin})
        assert response.status_code in (400, 403)
        assert response.headers.get("access-control-allow-origin") == (None if origin in FOREIGN_ORIGINS else origin)


async def test_a_preflight_for_a_prompt_needs_no_key_and_opens_nothing_else(start):
    proxy = await start(teams={"ops": f"api_keys_sha256: ['{'a' * 64}']"})
    wanted = "authorization,x-trimtab-user"
    asks = {"origin": LOCAL_ORIGINS[0], "access-control-request-method": "POST"}
    asks["access-control-request-headers"] = wanted
    response = await proxy.client.options("/t/ops/api/chat", headers=asks)
    assert (response.status_code, response.headers["access-control-allow-origin"]) == (204, LOCAL_ORIGINS[0])
    assert response.headers["access-control-allow-headers"] == wanted
    assert (await proxy.client.options("/api/chat", headers=asks | {"origin": "null"})).status_code == 403
    notes = await proxy.client.get("/api/context/notes", headers={"origin": LOCAL_ORIGINS[0]})
    assert "access-control-allow-origin" not in notes.headers
    await proxy.client.options("/api/pull", headers=asks)
    assert [seen.target for seen in proxy.upstream.others] == ["/api/pull"]
