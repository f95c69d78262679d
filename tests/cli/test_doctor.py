import asyncio
import sqlite3
from contextlib import closing

import pytest

from tests.support.lab import free_port
from tests.support.ledger import entry, file
from tests.support.model_servers import ScriptedServer, ollama_routes, vllm_routes
from trimtab.cli.main import main
from trimtab.store.open import open_store


@pytest.fixture
def doctor(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("TRIMTAB_UPSTREAM_KEY", raising=False)

    async def run(url, *flags, **policies):
        for team, text in policies.items():
            (tmp_path / f"{team}.yaml").write_text(text)
        words = ["doctor", "--upstream", url, "--store", f"sqlite:///{tmp_path}/store", "--policies", str(tmp_path)]
        return await asyncio.to_thread(main, [*words, *flags]), capsys.readouterr().out

    return run


async def test_a_window_is_assumed_until_models_may_be_loaded(doctor):
    async with ScriptedServer(ollama_routes()) as server:
        status, printed = await doctor(server.url)
        assert (status, server.bodies("/api/chat")) == (0, [])
        assert "window 4,096 of a possible 32,768 (assumed)" in printed
        status, printed = await doctor(server.url, "--load")
    assert status == 0
    assert "window 16,384 of a possible 32,768\n" in printed
    assert "OLLAMA_CONTEXT_LENGTH=32768" in printed


@pytest.mark.parametrize(
    ("routes", "words"),
    [
        (ollama_routes() | {"/api/tags": {"models": []}}, "ollama pull"),
        (ollama_routes() | {"/api/chat": 500}, "does not load"),
        ({"/v1/models": 503}, "answers 503"),
        ({}, "base URL"),
    ],
)
async def test_a_server_that_cannot_serve_is_a_problem(doctor, routes, words):
    async with ScriptedServer(routes) as server:
        status, printed = await doctor(server.url, "--load")
    assert status == 1
    assert words in printed


async def test_every_problem_is_told_in_one_run_and_no_password(doctor):
    dead = f"me:secret@127.0.0.1:{free_port()}"
    status, printed = await doctor(dead, "--store", f"redis://{dead}", team="gaurd: {}")
    assert status == 1
    assert all(words in printed for words in ("team.yaml:1", "--store", "ollama serve", "3 problems found"))
    assert "secret" not in printed


@pytest.mark.parametrize("damage", ["every page", "the last page", "a table"])
async def test_a_corrupt_store_is_a_problem(doctor, tmp_path, damage):
    file = tmp_path / "store"
    async with ScriptedServer(vllm_routes()) as server:
        assert (await doctor(server.url))[0] == 0
        if damage == "a table":
            with closing(sqlite3.connect(file)) as database:
                database.execute("DROP TABLE retired")
        else:
            sound = file.read_bytes()
            file.write_bytes(sound[: 4096 if damage == "every page" else -4096].ljust(len(sound), b"\xa5"))
        status, printed = await doctor(server.url)
    assert status == 1
    assert "is corrupt" in printed and "restore a backup" in printed


async def test_a_policy_that_overstates_the_window_is_a_problem(doctor):
    async with ScriptedServer(ollama_routes(parameters="num_ctx 2048")) as server:
        status, printed = await doctor(server.url, big="guard: {window: 8192}")
    assert status == 1
    assert "team big sets a window of 8,192, above the real 2,048" in printed


async def test_the_key_goes_to_the_main_upstream_alone(doctor, monkeypatch):
    async with ScriptedServer(vllm_routes(), key="k") as server, ScriptedServer(vllm_routes(), key="k") as teams:
        monkeypatch.setenv("TRIMTAB_UPSTREAM_KEY", "k")
        status, printed = await doctor(server.url, lab=f"upstream: {teams.url}")
        assert status == 0
        assert "m: window 2,000" in printed
        assert f"upstream of lab: {teams.url} answers, and wants an API key" in printed
        monkeypatch.setenv("TRIMTAB_UPSTREAM_KEY", "wrong")
        assert (await doctor(server.url))[0] == 1


async def test_a_hosted_api_is_said_to_be_unguarded(doctor):
    async with ScriptedServer({"/v1/models": {"data": []}}) as server:
        status, printed = await doctor(server.url)
    assert status == 0
    assert "guard: {window: N}" in printed


async def test_a_models_name_cannot_drive_the_terminal(doctor):
    async with ScriptedServer(ollama_routes() | {"/api/tags": {"models": [{"name": "m\x1b[2J\ud800"}]}}) as server:
        printed = (await doctor(server.url))[1]
    assert r"m\x1b[2J" in printed and printed.replace("\n", "").isprintable()


async def test_it_says_which_agents_a_window_is_too_small_for(doctor):
    async with ScriptedServer(vllm_routes(window=8192)) as server:
        status, printed = await doctor(server.url)
    assert status == 0
    assert "m: window 8,192; too small for Codex, Qwen Code\n" in printed
    assert "--max-model-len 32768" in printed
    assert "Claude Code 8,192; Codex 16,384" in printed


async def test_a_models_own_upstream_is_checked_too(doctor):
    dead = f"http://127.0.0.1:{free_port()}"
    async with ScriptedServer(vllm_routes()) as server:
        status, printed = await doctor(server.url, lab=f'models: {{"big*": {{upstream: "{dead}"}}}}')
    assert status == 1
    assert f"upstream of lab: the upstream at {dead} cannot be reached" in printed


async def test_behind_a_company_proxy_the_advice_is_the_flag(doctor, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    _, printed = await doctor(f"https://127.0.0.1:{free_port()}")
    assert "Add `--upstream-proxy env`" in printed and "ollama serve" not in printed


async def test_a_model_in_use_with_no_price_is_named(doctor, tmp_path):
    store, unpriced = open_store(f"sqlite:///{tmp_path}/store"), {"direct_usd": None, "sent_usd": None, "sent_cost": 9}
    await file(store, [entry(model="listed"), entry(model="alias", **unpriced), entry(local=True, **unpriced)])
    await store.close()
    async with ScriptedServer(vllm_routes()) as server:
        status, printed = await doctor(server.url)
    assert status == 0 and printed.count("no known price") == 1 and "alias: no known price" in printed
