"""`trimtab serve` as a process."""

import argparse
import asyncio
import json
import os
import resource
import signal
import socket
import subprocess
import sys
from contextlib import AsyncExitStack, suppress

import httpx
import pytest

from tests.support import wire
from tests.support.deployment import ROOT
from tests.support.edge import PATIENCE, Feed, body_of, error_in, eventually, nobody_at, streamed
from tests.support.histories import TOOLS, run
from tests.support.proxy import FakeUpstream
from trimtab.cli import serve
from trimtab.cli.main import main

# Runs the installed script with the checkout and every host but loopback out of reach.
FENCED = """
import runpy, sys
root = sys.argv.pop(1)
checkout = (root + "/proxy", root + "/policies")
def fence(event, arguments):
    if event == "open" and str(arguments[0]).startswith(checkout):
        raise SystemExit("it read from the checkout")
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        raise SystemExit("it looked up a host")
    if event == "socket.connect" and arguments[1][0] != "127.0.0.1":
        raise SystemExit("it called a host")
sys.addaudithook(fence)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


class Served(AsyncExitStack):
    def __init__(self, folder, upstream):
        super().__init__()
        self.folder, self.upstream = folder, upstream

    async def start(self, *flags, command=("-m", "trimtab"), **variables):
        # Holding the port, without listening, keeps other tests off it.
        reserved = self.enter_context(socket.socket())
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.url = nobody_at(reserved).url
        self.port = reserved.getsockname()[1]
        flags = (f"--upstream={self.upstream.url}", f"--port={self.port}", *flags)
        self.process = await asyncio.create_subprocess_exec(
            *(sys.executable, *command, "serve", *flags),
            env={"HOME": str(self.folder), "TMPDIR": str(self.folder), "PYTHONPATH": str(ROOT / "proxy"), **variables},
            cwd=self.folder,
            stderr=self.enter_context((self.folder / "log").open("wb")),
            start_new_session=True,
        )
        self.push_async_callback(self._end)
        fresh = httpx.Limits(max_keepalive_connections=0)
        client = httpx.AsyncClient(base_url=self.url, timeout=PATIENCE, trust_env=False, verify=False, limits=fresh)
        self.client = await self.enter_async_context(client)
        await eventually(self._is_ready)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    async def listens(self):
        try:
            _, writer = await asyncio.open_connection("127.0.0.1", self.port)
        except ConnectionError:
            return False
        writer.close()
        return True

    async def exit_code(self):
        return await asyncio.wait_for(self.process.wait(), PATIENCE)

    async def _is_ready(self):
        assert self.process.returncode is None, self.log
        return await self.listens() and (await self.client.get("/readyz")).is_success

    async def _end(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        await self.process.wait()


@pytest.fixture
async def served(tmp_path):
    async with FakeUpstream(window=8192).running() as upstream, Served(tmp_path, upstream) as process:
        yield process


async def begun(served, dialect, events):
    feed = Feed(wire.content_type(dialect, True)).write(*events)
    served.upstream.script.append(feed.answer)
    reply = asyncio.create_task(streamed(served.client, wire.PATHS[dialect], body_of(dialect, stream=True)))
    await asyncio.wait_for(feed.asked.wait(), PATIENCE)
    return feed, reply


@pytest.mark.parametrize("workers", [1, 2])
async def test_sigterm_turns_new_connections_away_and_lets_streams_finish(served, workers):
    async def stopped_listening():
        return not await served.listens()

    await served.start(f"--workers={workers}")
    events = {dialect: wire.reply_events(dialect, "hello") for dialect in wire.PATHS}
    streams = {dialect: await begun(served, dialect, events[dialect][:1]) for dialect in events}
    served.process.send_signal(signal.SIGTERM)
    await eventually(stopped_listening)
    for dialect, (feed, reply) in streams.items():
        feed.write(*events[dialect][1:]).end()
        assert (await reply)[1:] == (b"".join(events[dialect]), True)
    assert await served.exit_code() == 0
    assert served.log.count("INFO 200 unchanged") == len(events)
    assert "ERROR" not in served.log and "Traceback" not in served.log
    assert not list(served.folder.glob("trimtab-*"))


async def test_past_the_drain_limit_a_stream_breaks_visibly_and_a_waiting_request_gets_a_503(served):
    await served.start("--drain-seconds=0.5")
    _, stream = await begun(served, "openai", wire.reply_events("openai", "hello")[:2])
    _, waiting = await begun(served, "messages", [])
    served.process.send_signal(signal.SIGTERM)
    _, received, whole = await stream
    assert (whole, wire.events_in(received)[-1]["error"]["code"]) == (False, "shutting_down")
    response, received, _ = await waiting
    assert (response.status_code, "Send it again" in error_in("messages", json.loads(received))) == (503, True)
    assert await served.exit_code() == 0


async def test_the_greeting_and_json_logs_hold_no_password(served):
    served.upstream.url = served.upstream.url.replace("//", "//me:upstream-secret@") + "/v1"
    with socket.socket() as reserved:
        store = nobody_at(reserved).url.replace("http://", "redis://:store-secret@")
        await served.start(TRIMTAB_LOG_FORMAT="JSON", TRIMTAB_STORE=store)
        await served.client.post("/api/chat?key=query-secret", content=body_of("ollama"))
        await served.client.get("/api/version")
        served.process.send_signal(signal.SIGINT)
        await served.exit_code()
    lines = [json.loads(line) for line in served.log.splitlines()]
    assert f"point OpenAI clients at {served.url}/v1" in served.log and "answers (Ollama)" in served.log
    assert f"{served.url}/trimtab/" in served.log
    requests = [(line["event"], line["status"], line["team"]) for line in lines if "status" in line]
    assert requests == [("request", 200, "default"), ("other_request", 200, "default")]
    assert "secret" not in served.log and "PELICAN" not in served.log


async def test_installed_from_a_wheel_it_serves_offline_with_empty_caches(served, tmp_path):
    def install():
        quiet = {"check": True, "capture_output": True}
        subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, **quiet)
        flags = ["--no-deps", "--no-index", "--no-compile", "--target", tmp_path / "site"]
        subprocess.run([sys.executable, "-m", "pip", "install", *flags, *tmp_path.glob("*.whl")], **quiet)

    await asyncio.to_thread(install)
    (tmp_path / "teams").mkdir()
    (tmp_path / "teams/default.yaml").write_text("extends: aggressive")
    # Without `site`, the dependencies are found and the link to the checkout is not.
    path = os.pathsep.join([str(tmp_path / "site"), *(entry for entry in sys.path if entry.endswith("-packages"))])
    command = ("-S", "-c", FENCED, str(ROOT), str(tmp_path / "site/bin/trimtab"))
    await served.start("--policies=teams", command=command, PYTHONPATH=path)
    response = await served.client.post("/api/chat", content=body_of("ollama", run(20), tools=TOOLS))
    assert response.status_code == 200
    assert served.upstream.last.conversation.tokens < 8192 < int(response.headers["x-trimtab-tokens-received"])
    assert (tmp_path / "site/trimtab/policies/default.yaml").exists()
    assert list(tmp_path.rglob("store.sqlite3"))


@pytest.fixture
def attempt(tmp_path, monkeypatch, capsys, log):
    """Runs the command in this process, up to where it would serve."""
    monkeypatch.setattr(serve, "_serve", lambda *arguments: 0)
    monkeypatch.setattr(serve, "configure_logging", lambda *arguments: None)
    monkeypatch.setattr(os, "environ", {"XDG_STATE_HOME": str(tmp_path)})
    with socket.socket() as reserved, socket.socket() as ours:
        upstream = nobody_at(reserved).url
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        nobody_at(ours)

        def run_serve(*flags, **variables):
            os.environ |= variables
            try:
                code = main(["serve", f"--upstream={upstream}", f"--port={ours.getsockname()[1]}", *flags])
            except SystemExit as exit:
                code = exit.code
            return code, capsys.readouterr().err

        run_serve.port = ours.getsockname()[1]
        yield run_serve


def test_each_flag_has_a_variable_and_the_flag_wins(monkeypatch):
    def parsed(*flags):
        parser = argparse.ArgumentParser()
        serve.configure(parser)
        return {name: str(value) for name, value in vars(parser.parse_args(flags)).items()}

    values = {"upstream": "http://u", "host": "::1", "port": "7", "policies": "p", "store": "s", "workers": "3"}
    values |= {"read_timeout": "1.5", "drain_seconds": "2.5", "allow_hosts": "a,b", "allow_origins": "c"}
    values |= {"log_format": "json", "log_level": "error", "upstream_proxy": "env", "admin_key": "k", "sign": "aws"}
    values |= {"max_heavy": "2", "max_inflight_mib": "64", "queue_seconds": "3.5", "upload_timeout": "4.5"}
    values |= {"cache_mib": "48"}
    for name, value in values.items():
        monkeypatch.setenv(f"TRIMTAB_{name.upper()}", value)
    assert parsed() == values
    assert parsed("--port", "8") == values | {"port": "8"}


@pytest.mark.parametrize(
    ("flags", "variables", "words"),
    [
        (["--upstream=ftp://me:secret@host"], {}, "must start with http"),
        (["--store=redsi://:secret@host"], {}, "redis://"),
        (["--policies=nowhere"], {}, "nowhere"),
        (["--port=70000"], {}, "not a port"),
        (["--host=ü"], {}, "not an address"),
        (["--read-timeout=-1"], {}, "seconds above 0"),
        ([], {"TRIMTAB_WORKERS": "many"}, "whole number"),
        ([], {"TRIMTAB_LOG_LEVEL": "loud"}, "not one of: debug"),
        ([], {"TRIMTAB_LOG_FORMAT": "xml"}, "not one of: text, json"),
    ],
)
def test_a_mistake_is_named_in_the_last_line(attempt, flags, variables, words):
    code, error = attempt(*flags, **variables)
    assert code and words in error.splitlines()[-1]
    assert "secret" not in error


def test_a_broken_policy_a_busy_port_or_a_loop_stops_the_start(attempt, tmp_path):
    (tmp_path / "web.yaml").write_text("mode: shadow\nguard: {windw: 8k}")
    code, error = attempt(f"--policies={tmp_path}")
    assert (code, "web.yaml:2" in error) == (1, True)
    with socket.create_server(("127.0.0.1", 0)) as busy:
        code, error = attempt(f"--port={busy.getsockname()[1]}")
    assert (code, "in use. Try another --port" in error, error.count("\n")) == (1, True, 1)
    code, error = attempt(f"--upstream=localhost:{attempt.port}/v1")
    assert (code, "trimtab's own address" in error) == (1, True)


def test_the_greeting_says_when_it_lacks_a_region_to_sign_for(attempt, log, tmp_path):
    files = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), str(tmp_path / "aws"))
    dummy = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy", "AWS_EC2_METADATA_DISABLED": "true"}
    assert attempt("--sign=aws", **files, **dummy) == (0, "")
    assert "set AWS_REGION" in log.text and "does not answer" not in log.text


def test_the_greeting_says_when_the_upstream_does_not_answer(attempt, log):
    assert attempt() == (0, "")
    assert "does not answer yet" in log.text
    assert "notes routes open" not in log.text


def test_a_low_limit_on_open_files_is_raised(attempt):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1000, before[1]))
    try:
        attempt()
        assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] > 1000
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_serving_beyond_loopback_warns_of_each_team_without_keys(attempt, tmp_path, log):
    (tmp_path / "default.yaml").write_text(f"api_keys_sha256: [{'a' * 64}]")
    attempt("--host=0.0.0.0", f"--policies={tmp_path}")
    assert "notes routes open" not in log.text
    (tmp_path / "web.yaml").write_text("")
    attempt("--host=0.0.0.0", f"--policies={tmp_path}")
    assert "read and write the notes of web." in log.text
