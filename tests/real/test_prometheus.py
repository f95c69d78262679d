"""A real Prometheus scrapes `trimtab serve --workers 2` while agents run against a fake upstream."""

import json
import math
import os
import random
import re
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
import yaml
from prometheus_client.multiprocess import MultiProcessCollector

from tests.support.deployment import DEPLOY, Scrape, dashboard_queries, program
from tests.support.lab import SLOW_SECONDS, free_port, running
from trimtab.conversation.tokens import count_tokens
from trimtab.telemetry.labels import MAX_MODELS

POLICIES = {
    "default": "prices: {input: 2, output: 8}",
    "coding": "{guard: {window: 6000}, prices: {input: 2, output: 8}}",
    "strict": "{extends: off, guard: {window: 3000, on_overflow: refuse}}",
    "trial": "{mode: shadow, guard: {window: 2500}, prices: {input: 2, output: 8}}",
}
TOOL = {"name": "lookup", "description": "Reads a report.", "parameters": {"type": "object", "properties": {}}}
WORDS = ["order", "stock", "late", "paid", "north", "river", "crate", "audit", "green", "ledger", "truck", "seven"]
OLLAMA = {
    "/api/version": {"version": "0.24.0"},
    "/api/show": {"parameters": "num_ctx 6000", "model_info": {"general.architecture": "llama"}},
    "/api/ps": {"models": [{"name": "local:latest", "context_length": 6000}]},
}


class Model(BaseHTTPRequestHandler):
    """Counts each prompt that it accepts. Model names that start with `typo` do not exist."""

    def do_GET(self):
        if self.server.local and self.path in OLLAMA:
            return self.answer(200, OLLAMA[self.path])
        return self.answer(404, {})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.server.local and self.path in OLLAMA:
            return self.answer(200, OLLAMA[self.path])
        if self.path != "/v1/chat/completions" or request["model"].startswith("typo"):
            return self.answer(404, {"error": {"message": "not found"}})
        messages, tools = request["messages"], request.get("tools", [])
        calls = [call["function"] for message in messages for call in message.get("tool_calls", [])]
        tokens = sum(4 + count_tokens(message["content"] or "") for message in messages)
        tokens += sum(count_tokens(json.dumps(part)) for part in [*tools, *calls])
        self.server.prompts.append(tokens)
        message = {"role": "assistant", "content": "Done."}
        if (ref := self.wanted_ref(messages, calls)) and "context_recall" in json.dumps(tools):
            call = {"name": "context_recall", "arguments": json.dumps({"ref": ref})}
            message = {**message, "content": None, "tool_calls": [{"id": "r", "type": "function", "function": call}]}
        usage = {"prompt_tokens": tokens, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 10}}
        if self.server.local:  # this Ollama says nothing of its cache
            del usage["prompt_tokens_details"]
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        return self.answer(200, {"object": "chat.completion", "choices": [choice], "usage": usage})

    @staticmethod
    def wanted_ref(messages, calls):
        if not any(call["name"] == "context_recall" for call in calls):
            match = re.search(r"ref=([\w-]+)", "\n".join(message["content"] or "" for message in messages))
            return match and match[1]
        return None

    def answer(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextmanager
def upstream_running(local=False):
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        server.prompts, server.local = [], local
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def eventually(check):
    deadline = time.monotonic() + SLOW_SECONDS
    while not check():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


@dataclass
class Proxy:
    address: str
    folder: Path
    client: httpx.Client

    def chat(self, team, model, messages, **fields):
        body = {"model": model, "messages": messages, **fields}
        return self.client.post(f"/t/{team}/v1/chat/completions", json=body)

    def scrape(self):
        return Scrape(self.client.get("/metrics").content)

    def settled(self):
        """A request is counted just after its reply."""
        eventually(lambda: self.scrape().total("requests_in_flight") == 0)
        return self.scrape()

    def workers_that_served(self):
        workers = [MultiProcessCollector.merge([str(file)]) for file in self.folder.glob("trimtab-*/counter_*.db")]
        return sum(any(family.name == "trimtab_requests" for family in families) for families in workers)


@contextmanager
def proxy_running(folder, upstream, workers, store=None):
    (folder / "policies").mkdir(parents=True)
    for team, text in POLICIES.items():
        (folder / "policies" / f"{team}.yaml").write_text(text)
    port = free_port()
    flags = {
        "upstream": f"http://127.0.0.1:{upstream.server_port}",
        "port": port,
        "policies": folder / "policies",
        "store": store or f"sqlite:///{folder}/store.db",
        "workers": workers,
    }
    command = [sys.executable, "-m", "trimtab", "serve", *(f"--{name}={value}" for name, value in flags.items())]
    url, env = f"http://127.0.0.1:{port}", {**os.environ, "TMPDIR": str(folder)}
    # A new connection for each request, so that both workers get some.
    limits = httpx.Limits(max_keepalive_connections=0)
    with (
        running(command, folder / "log", f"{url}/readyz", env),
        httpx.Client(base_url=url, limits=limits, timeout=SLOW_SECONDS, trust_env=False) as client,
    ):
        yield Proxy(f"127.0.0.1:{port}", folder, client)


@contextmanager
def prometheus_running(executable, folder, proxies):
    """With the shipped settings and rules, but for the targets and the pace."""
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [proxy.address for proxy in proxies]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
    with (
        running([executable, *flags, f"--web.listen-address={address}"], folder / "log", f"http://{address}/-/ready"),
        httpx.Client(base_url=f"http://{address}", timeout=SLOW_SECONDS, trust_env=False) as client,
    ):

        def query(expression):
            answer = client.post("/api/v1/query", data={"query": expression}).json()
            assert answer["status"] == "success", answer
            return [(series["metric"], float(series["value"][1])) for series in answer["data"]["result"]]

        yield query


def agent_run(proxy, team, model):
    """Outgrows the window, and at the end asks again for its first reports."""
    messages = [{"role": "system", "content": "You audit reports."}, {"role": "user", "content": "Audit them all."}]
    replies = []
    for step, report in enumerate([*range(14), 0, 1, 2, 3]):
        words = random.Random(report)
        text = "\n".join(" ".join(words.choices(WORDS, k=12)) for _ in range(50))
        call = {"name": "lookup", "arguments": json.dumps({"report": report})}
        messages += [
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": f"c{step}", "type": "function", "function": call}],
            },
            {"role": "tool", "tool_call_id": f"c{step}", "content": text},
        ]
        replies.append(proxy.chat(team, model, messages, tools=[{"type": "function", "function": TOOL}]))
    return replies


@dataclass
class Replayed:
    query: Callable
    prompts: list
    replies: list

    def one(self, expression):
        [(_, value)] = self.query(expression)
        return value

    def panel(self, expression, team=".*", model=".*"):
        for name, value in {"$__range": "1h", "$__rate_interval": "5m", "$team": team, "$model": model}.items():
            expression = expression.replace(name, value)
        return self.query(expression)


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    """The agents finish before the first scrape, which is the hardest case for the dashboard's totals."""
    executable, folder = program("prometheus"), tmp_path_factory.mktemp("scraped")
    with ExitStack() as stack:
        upstream = stack.enter_context(upstream_running())
        deaf = stack.enter_context(socket.socket())
        deaf.bind(("127.0.0.1", 0))
        healthy = stack.enter_context(proxy_running(folder / "healthy", upstream, 2))
        dead_store = f"redis://127.0.0.1:{deaf.getsockname()[1]}"
        storeless = stack.enter_context(proxy_running(folder / "storeless", upstream, 1, dead_store))
        runs = [
            (healthy, "coding", "large"),
            (healthy, "coding", "small"),
            (healthy, "strict", "small"),
            (healthy, "trial", "large"),
            (storeless, "coding", "large"),
        ]
        replies = []
        with ThreadPoolExecutor(len(runs)) as pool:
            while healthy.workers_that_served() < 2:
                assert len(replies) < 2000, "one worker served everything"
                replies += [reply for run in pool.map(lambda run: agent_run(*run), runs) for reply in run]
        healthy.client.post("/v1/completions", json={"model": "large", "prompt": "Once"})
        ollama = stack.enter_context(upstream_running(local=True))
        local = stack.enter_context(proxy_running(folder / "local", ollama, 1))
        agent_run(local, "default", "local")
        local.settled()
        (healthy.folder / "policies/strict.yaml").write_text("gaurd: {}")
        eventually(lambda: healthy.scrape().total("policy_broken") == 1)
        prompts = list(upstream.prompts)
        healthy.settled()
        storeless.settled()
        query = stack.enter_context(prometheus_running(executable, folder, [healthy, storeless, local]))

        def rates_show():
            """Rates need traffic between scrapes. It is the default team's, which the totals leave out."""
            healthy.chat("default", "large", [{"role": "user", "content": "Hello"}])
            return query("rate(trimtab_first_token_seconds_count[1m]) > 0")

        eventually(rates_show)
        eventually(lambda: len(query("sum_over_time(up[1h]) >= 2")) == 3)
        yield Replayed(query, prompts, replies)


@pytest.mark.parametrize(("title", "expression"), dashboard_queries(), ids=[title for title, _ in dashboard_queries()])
def test_every_dashboard_query_returns_data(replayed, title, expression):
    values = [value for _, value in replayed.panel(expression)]
    assert values and all(map(math.isfinite, values))


def test_token_totals_match_what_the_upstream_received(replayed):
    received = sum(replayed.prompts)
    accepted = [reply for reply in replayed.replies if reply.is_success]
    assert len(replayed.prompts) > len(accepted), "no hidden round was run"
    assert replayed.one('sum(trimtab_upstream_tokens_total{team!="default",kind="prompt"})') == received
    # This upstream reveals no tokenizer, so `sent` is an estimate.
    sent = replayed.one('sum(trimtab_prompt_tokens_total{team!="default",side="sent"})')
    assert sent == pytest.approx(received, rel=0.03)
    announced = sum(int(reply.headers["x-trimtab-tokens-received"]) for reply in accepted)
    assert replayed.one('sum(trimtab_prompt_tokens_total{team!="default",side="received"})') == announced


def test_the_dashboard_shows_the_true_figures_and_filters_them(replayed):
    queries = dict(dashboard_queries())
    refusals = sum(reply.status_code == 400 for reply in replayed.replies)
    assert replayed.panel(queries["Refused"]) == [({}, refusals)] != [({}, 0)]
    assert replayed.panel(queries["Refused"], model="large") == [({}, 0)]
    assert replayed.panel(queries["Net saving, dollars"], team="trial") == []
    for title in ("Net saving, dollars", "Net saving"):
        assert replayed.panel(queries[title], team="coding|trial") == replayed.panel(queries[title], team="coding")
    [(_, prefill)] = replayed.panel(queries["Prefill saved, local models"])
    costs = [replayed.one(f'trimtab_prompt_cost_total{{model="local",side="{side}"}}') for side in ("sent", "direct")]
    assert 0 < prefill == pytest.approx(1 - costs[0] / costs[1])
    reported = replayed.panel(queries["Tokens as the upstream reports them"], team="coding|strict|trial")
    assert ({"kind": "prompt"}, sum(replayed.prompts)) in reported
    oversized = sum(
        "/t/coding/" in reply.url.path and int(reply.headers["x-trimtab-tokens-received"]) > 6000
        for reply in replayed.replies
    )
    [(_, shown)] = replayed.panel(queries["Prompts rescued"], team="coding")
    assert shown >= oversized > 0


def test_the_shipped_alerts_see_the_faults(replayed):
    expected = {"TrimtabPolicyBroken", "TrimtabUnguardedPrompts"}
    eventually(lambda: expected <= {labels["alertname"] for labels, _ in replayed.query("ALERTS")})
    assert not replayed.query('ALERTS{alertname="TrimtabFailingOpen"}')


@pytest.mark.parametrize("workers", [1, 2])
def test_random_model_and_team_names_keep_labels_bounded_and_totals_right(tmp_path, workers):
    chance, statuses, totals = random.Random(0), Counter(), []

    def caller():
        team = chance.choice(["default", "coding", "trial", f"team{chance.getrandbits(32)}"])
        return team, f"{chance.choice(['model', 'typo'])}-{chance.getrandbits(32)}"

    with (
        upstream_running() as upstream,
        proxy_running(tmp_path, upstream, workers) as proxy,
        ThreadPoolExecutor(4) as pool,
    ):
        while statuses.total() < 1000 or (workers > 1 and proxy.workers_that_served() < workers):
            assert statuses.total() < 20_000, "one worker served everything"
            callers = [caller() for _ in range(200)]
            replies = pool.map(lambda who: proxy.chat(*who, [{"role": "user", "content": "Hello"}]), callers)
            statuses.update(
                (team in POLICIES, reply.status_code) for (team, _), reply in zip(callers, replies, strict=True)
            )
            totals.append(proxy.scrape().total("requests_total"))
        seen = proxy.settled()
    assert set(statuses) == {(True, 200), (True, 404), (False, 404)}
    assert totals == sorted(totals)
    assert seen.total("requests_total") == statuses[True, 200] + statuses[True, 404]
    assert seen.total("upstream_tokens_total", kind="prompt") == sum(upstream.prompts)
    assert seen.label_values("team") == {"default", "coding", "trial"}
    models = seen.label_values("model") - {"other"}
    assert len(models) == MAX_MODELS and all(model.startswith("model-") for model in models)
