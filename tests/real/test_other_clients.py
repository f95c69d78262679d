"""The recipes of docs/clients.md for Azure and the `ollama` command."""

import asyncio
import os
import re
import subprocess
import sys

from aiohttp import web

from tests.support import wire
from tests.support.histories import TOOLS, run
from tests.support.lab import SLOW_SECONDS, lab_path
from tests.support.recipes import ADDRESS, PAGE
from tests.support.small_ollama import MODEL


async def test_azures_client_is_guarded(start):
    proxy, names, seen = await start("guard: {window: 4096}"), {}, []

    async def deployment(request):
        seen.append((request.query["api-version"], request.headers["api-key"], len(await request.read())))
        return web.Response(body=wire.reply_body("openai", "ok"), content_type="application/json")

    proxy.upstream.routes["/openai/deployments/mine/chat/completions"] = deployment
    exec(
        re.search(r"from openai import AzureOpenAI.*?(?=```)", PAGE.read_text(), re.S)[0].replace(ADDRESS, proxy.url),
        names,
    )
    with names["client"] as client:
        reply = await asyncio.to_thread(client.chat.completions.create, model="mine", messages=run(20), tools=TOOLS)
    assert reply.choices[0].message.content == "ok"
    [(version, key, size)] = seen
    assert (version, key) == ("2024-10-21", "KEY")
    assert size < len(str(run(20))) / 2


def test_the_ollama_command_under_trimtab_run(small_ollama, tmp_path):
    command = [sys.executable, "-m", "trimtab", "run", "--", lab_path("ollama/bin/ollama"), "run", MODEL, "Say hello."]
    env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    env |= {"HOME": str(tmp_path), "OLLAMA_HOST": small_ollama.url.removeprefix("http://")}
    done = subprocess.run(
        command, env=env, cwd=tmp_path, input="", capture_output=True, text=True, timeout=SLOW_SECONDS
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.strip()
    assert "trimtab: 1 request" in done.stderr
    assert "Say hello." in small_ollama.prompts()[-1]
