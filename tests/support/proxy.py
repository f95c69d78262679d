"""A real proxy on loopback in front of a fake model server, both in the test's own event loop."""

import asyncio
import json
import socket
from collections import deque
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from typing import NamedTuple

import httpx
import uvicorn
from aiohttp import web

from tests.support import wire
from tests.support.deployment import Scrape
from trimtab.conversation.model import Role
from trimtab.dialects.registry import DIALECTS
from trimtab.server.app import App
from trimtab.server.config import Config
from trimtab.server.protocol import Protocol

_DIALECT_AT = {path: name for name, path in wire.PATHS.items()}


class Seen(NamedTuple):
    """A request as the upstream received it."""

    method: str
    target: str
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def conversation(self):
        return DIALECTS[self.target.partition("?")[0]].parse(self.body).conversation

    @property
    def texts(self):
        return [message.text for message in self.conversation.messages]

    @property
    def text(self):
        return "\n".join(self.texts)

    @property
    def results(self):
        return [message.text for message in self.conversation.messages if message.role is Role.RESULT]

    @property
    def tools(self):
        return [tool.name for tool in self.conversation.toolset.tools]

    def extends(self, earlier):
        before, now = earlier.conversation, self.conversation
        return before.toolset == now.toolset and list(now.messages[: len(before.messages)]) == list(before.messages)


class FakeUpstream:
    """With a `window` it poses as an Ollama that reveals no tokenizer; without, as a hosted API.

    `script` holds the next answers to prompts: a dict of `wire.reply_body` arguments, a function from the `Seen`
    request to such a dict, or an async aiohttp handler. When it is empty, the answer is "ok". `routes` holds aiohttp
    handlers for other paths.
    """

    def __init__(self, window=None, maximum=None):
        self.window, self.maximum = window, maximum or window
        self.script, self.routes, self.prompts, self.others = deque(), {}, [], []

    @property
    def last(self):
        return self.prompts[-1]

    @asynccontextmanager
    async def running(self):
        app = web.Application(client_max_size=1 << 30)
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        try:
            yield self
        finally:
            await runner.cleanup()

    async def _handle(self, request):
        if request.path in self.routes:
            return await self.routes[request.path](request)
        seen = Seen(request.method, request.raw_path, request.headers, await request.read())
        if request.path not in _DIALECT_AT:
            self.others.append(seen)
            return self._describe(request.path)
        self.prompts.append(seen)
        answer = self.script.popleft() if self.script else {"text": "ok"}
        if asyncio.iscoroutinefunction(answer):
            return await answer(request)
        try:
            usage, unpaired = (seen.conversation.tokens, 5), wire.unpaired(_DIALECT_AT[request.path], seen.json)
        except Exception:
            return web.json_response({"error": "the upstream cannot read this"}, status=400)
        if unpaired:
            return web.json_response({"error": unpaired}, status=400)
        answer = {"usage": usage, "reply_id": str(len(self.prompts))} | (answer(seen) if callable(answer) else answer)
        dialect = _DIALECT_AT[request.path]
        stream = DIALECTS[request.path].parse(seen.body).stream
        response = web.StreamResponse(headers={"content-type": wire.content_type(dialect, stream)})
        await response.prepare(request)
        for event in wire.reply_events(dialect, **answer) if stream else [wire.reply_body(dialect, **answer)]:
            await response.write(event)
        return response

    def _describe(self, path):
        answers = {"/v1/models": {"object": "list", "data": [{"id": "m"}]}}
        if self.window:
            info = {"general.architecture": "llama", "llama.context_length": self.maximum}
            answers["/api/version"] = {"version": "0.24.0"}
            answers["/api/show"] = {"parameters": f"num_ctx {self.window}", "model_info": info}
            answers["/api/ps"] = {"models": [{"name": "m:latest", "context_length": self.window}]}
        return web.json_response(answers.get(path, {"error": "not found"}), status=200 if path in answers else 404)


class _Server(uvicorn.Server):
    """Stops without uvicorn's pauses, which would take longer than most tests."""

    def capture_signals(self):
        return nullcontext()

    async def main_loop(self):
        while not self.should_exit:  # noqa: ASYNC110 (uvicorn's own flag, which no event stands behind)
            await asyncio.sleep(0.01)

    async def shutdown(self, sockets=None):
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        if self.server_state.tasks:
            await asyncio.wait(self.server_state.tasks)
        await self.lifespan.shutdown()


class Proxy:
    def __init__(self, app, url, client, upstream):
        self.app, self.url, self.client, self.upstream = app, url, client, upstream

    async def chat(self, messages, dialect="openai", *, headers=None, team=None, **fields):
        body = wire.convert(dialect, {"model": "m", "messages": messages, **fields})
        path = (f"/t/{team}" if team else "") + wire.PATHS[dialect]
        return await self.client.post(path, content=json.dumps(body), headers=headers)

    async def sent(self, messages, dialect="openai", **options):
        """What the upstream last got for this request, which must succeed."""
        response = await self.chat(messages, dialect, **options)
        assert response.status_code == 200, response.text
        return self.upstream.last

    async def metrics(self):
        return Scrape((await self.client.get("/metrics")).content)

    async def idle(self):
        """Waits for the work that follows a reply: habits and episodes."""
        await self.client.get("/healthz")
        await self.app.runtime.engine.chores.finish()


@asynccontextmanager
async def serving(config, upstream=None, store=None):
    app = App(config, store)
    options = {"log_config": None, "lifespan": "on", "server_header": False, "date_header": False}
    server = _Server(uvicorn.Config(app, http=Protocol, **options))
    with socket.socket(proto=socket.IPPROTO_TCP) as listener:
        listener.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        task = asyncio.create_task(server.serve([listener]))
        while not server.started:
            assert not task.done(), task.exception()
            await asyncio.sleep(0.005)
        try:
            async with httpx.AsyncClient(base_url=url, timeout=60, trust_env=False, verify=False) as client:
                yield Proxy(app, url, client, upstream)
        finally:
            server.should_exit = True
            await task


class Proxies(AsyncExitStack):
    """The `start` fixture. Proxies of one test share a SQLite file unless `store` says otherwise."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self._started = 0

    async def __call__(self, policy="", *, teams=None, window=None, maximum=None, upstream=None, **config):
        """`policy` is the text of default.yaml, and `teams` maps other names to theirs."""
        upstream = upstream or await self.enter_async_context(FakeUpstream(window, maximum).running())
        self._started += 1
        policies = self.folder / f"policies-{self._started}"
        policies.mkdir()
        for name, text in {"default": policy, **(teams or {})}.items():
            (policies / f"{name}.yaml").write_text(text)
        config = {"store": f"sqlite:///{self.folder / 'store.db'}", "policies": str(policies)} | config
        return await self.enter_async_context(serving(Config(upstream=upstream.url, **config), upstream))
