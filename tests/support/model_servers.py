"""Scripted model servers on loopback, for tests of what we ask an upstream."""

import inspect
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

from aiohttp import web

from trimtab.upstream.client import Upstream


class FakeClock:
    now = 0.0

    def __call__(self):
        return self.now


def request_for(model, num_ctx=None, **runner_fields):
    """The parts of a chat request that probes read."""
    return SimpleNamespace(model=model, num_ctx=num_ctx, runner_fields=runner_fields)


@asynccontextmanager
async def connected(url, **options):
    upstream = Upstream(url, **options)
    try:
        yield upstream
    finally:
        await upstream.close()


class ScriptedServer:
    """`routes` maps a path to its JSON answer, to a status, to both, or to a function of the body that gives one."""

    def __init__(self, routes, key=None):
        self.routes, self.key, self.calls = routes, key, []

    def bodies(self, path):
        return [call.body for call in self.calls if call.path == path]

    async def __aenter__(self):
        self._runner = web.ServerRunner(web.Server(self._answer, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.upstream = Upstream(self.url)
        return self

    async def __aexit__(self, *error):
        await self.upstream.close()
        await self._runner.cleanup()

    async def _answer(self, request):
        body = json.loads(await request.read() or "null")
        self.calls.append(SimpleNamespace(path=request.path, body=body, headers=request.headers))
        refused = self.key and request.headers.get("authorization") != f"Bearer {self.key}"
        answer = 401 if refused else self.routes.get(request.path, 404)
        answer = answer(body) if callable(answer) else answer
        answer = await answer if inspect.isawaitable(answer) else answer
        if isinstance(answer, int):
            answer = (answer, {"error": "no"})
        status, data = answer if isinstance(answer, tuple) else (200, answer)
        return web.json_response(data, status=status)


def ollama_routes(default=16384, maximum=32768, **shown):
    """An Ollama with one model, `m`, which reveals no vocabulary."""
    info = {"general.architecture": "llama", "llama.context_length": maximum}
    return {
        "/api/version": {"version": "0.24.0"},
        "/api/tags": {"models": [{"name": "m:latest"}]},
        "/api/show": {"model_info": info, **shown},
        "/api/chat": {"done_reason": "load"},
        "/api/ps": {"models": [{"name": "m:latest", "context_length": default}]},
    }


def vllm_routes(window=2000):
    models = [{"id": "m", "owned_by": "vllm", "max_model_len": window}, {"id": "adapter", "parent": "m"}]
    return {"/v1/models": {"data": models}, "/tokenize": {"count": 77}}
