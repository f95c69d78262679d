"""Does the main job with the trimtab of another environment, as a user who has no checkout would."""

import asyncio
import json
import os
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager

import httpx
from aiohttp import web

from tests.support import aws
from tests.support.edge import body_of, eventually
from tests.support.histories import TOOLS, run
from tests.support.lab import SLOW_SECONDS, free_port, running
from tests.support.providers_clouds import Bedrock
from tests.support.proxy import FakeUpstream

WINDOW = 8192
POSTS = """
import os, sys, urllib.request
def post(base):
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(base + "/chat/completions", sys.stdin.buffer.read(), headers)
    print(urllib.request.urlopen(request).status)
"""
AS_AN_AGENT = POSTS + "post(os.environ['OPENAI_BASE_URL'])"
AS_A_LIBRARY = POSTS + "import trimtab\nwith trimtab.proxy(sys.argv[1]) as proxy: post(proxy.url + '/v1')"


class User:
    """Has an empty home, and only `programs` and the system's own on the PATH."""

    def __init__(self, home, programs):
        self.home, self.programs = home, programs
        self.env = {"HOME": str(home), "TMPDIR": str(home), "PATH": f"{programs}{os.pathsep}{os.defpath}"}

    async def runs(self, *words, typed=b"", **variables):
        options = {"env": self.env | variables, "cwd": self.home, "capture_output": True, "timeout": SLOW_SECONDS}
        done = await asyncio.to_thread(subprocess.run, words, input=typed, **options)
        return done.returncode, (done.stdout + done.stderr).decode()

    @asynccontextmanager
    async def serves(self, upstream, *flags, **variables):
        port = free_port()
        url = f"http://127.0.0.1:{port}"
        command = ["env", "-C", self.home, "trimtab", "serve", f"--upstream={upstream.url}", f"--port={port}", *flags]
        server = running(command, self.home / "log", f"{url}/readyz", self.env | variables)
        async with AsyncExitStack() as stack:
            # In a thread, since the upstream that it probes on starting is served by this loop.
            await asyncio.to_thread(stack.enter_context, server)
            yield await stack.enter_async_context(httpx.AsyncClient(base_url=url, timeout=60, trust_env=False))


async def main_job(home, programs):
    """What came of `serve` and its page, `run`, `trimtab.proxy` and `simulate`, on a prompt that overflows."""
    user, prompt = User(home, programs), body_of("openai", run(20), tools=TOOLS)
    async with FakeUpstream(WINDOW).running() as upstream:
        async with user.serves(upstream) as client:
            reply = await client.post("/v1/chat/completions", content=prompt)
            page = await client.get("/trimtab/")
        agent = ["python", "-c", AS_AN_AGENT]
        commands = {
            "run": await user.runs("trimtab", "run", "--upstream", upstream.url, "--", *agent, typed=prompt),
            "proxy": await user.runs("python", "-c", AS_A_LIBRARY, upstream.url, typed=prompt),
            "simulate": await user.runs("trimtab", "simulate", "--example", "--html", "report.html"),
        }
    return commands | {
        "serve": (reply.status_code, int(reply.headers["x-trimtab-tokens-received"])),
        "page": (page.status_code, page.text),
        "sent": [seen.conversation.tokens for seen in upstream.prompts],
    }


async def with_extras(home, programs):
    """The status of a request that trimtab signs for Bedrock, and the spans that it exports for it."""
    spans = []

    async def collect(request):
        spans.append(await request.read())
        return web.Response()

    async with Bedrock().running() as bedrock, FakeUpstream().running() as collector:
        collector.routes["/v1/traces"] = collect
        variables = aws.ENV | {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "50"}
        body = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 100, "messages": run(0)[-1:]}
        async with User(home, programs).serves(bedrock, "--sign=aws", **variables) as client:
            reply = await client.post("/model/eu.anthropic.claude-opus-4-8/invoke", content=json.dumps(body))
            await eventually(lambda: spans)
    return reply.status_code, b"".join(spans)


async def without_extras(home, programs):
    """What `serve` says when it is asked to sign, and when it is asked to trace."""
    user = User(home, programs)
    async with FakeUpstream().running() as upstream:
        signing = await user.runs("trimtab", "serve", f"--upstream={upstream.url}", "--sign=aws", **aws.ENV)
        async with user.serves(upstream, OTEL_EXPORTER_OTLP_ENDPOINT=upstream.url) as client:
            reply = await client.post("/v1/chat/completions", content=body_of("openai"))
    return signing, (reply.status_code, (home / "log").read_text())
