"""`trimtab run` as a process, around small Python programs."""

import asyncio
import json
import os
import pty
import re
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web

from tests.support import aws
from tests.support.histories import TOOLS, opening
from tests.support.histories import step as turn
from tests.support.providers_clouds import Bedrock
from tests.support.providers_openai import OpenAI
from tests.support.proxy import FakeUpstream

ROWS = json.dumps([{"name": f"row {number}", "size": number} for number in range(200)], indent=4)
ASKS = """
import os, sys, urllib.request
request = urllib.request.Request(os.environ[sys.argv[1]] + sys.argv[2], sys.stdin.buffer.read())
request.add_header("Authorization", "Bearer login-token")
request.add_header("Content-Type", "application/json")
print(urllib.request.urlopen(request).status)
"""


@pytest.fixture
def trimtab(tmp_path):
    """The options of `Popen` for `trimtab run FLAGS -- python -c SCRIPT WORDS`, in an empty home."""

    def options(script, *words, flags=(), **variables):
        env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
        return {
            "args": [sys.executable, "-m", "trimtab", "run", *flags, "--", sys.executable, "-c", script, *words],
            "env": env | {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)} | variables,
            "cwd": tmp_path,
            "text": True,
        }

    return options


@pytest.fixture
async def upstream():
    async with FakeUpstream().running() as server:
        yield server


async def finished(options, model="m"):
    body = json.dumps(
        {
            "model": model,
            "messages": opening() + turn(0, ROWS, name="list_rows", arguments={"all": True}),
            "tools": TOOLS,
        }
    )
    return await asyncio.to_thread(subprocess.run, **options, input=body, capture_output=True, timeout=120)


async def test_a_command_reaches_the_server_that_it_named_with_its_own_login(trimtab, upstream):
    run = await finished(trimtab(ASKS, "OPENAI_BASE_URL", "/chat/completions", OPENAI_BASE_URL=f"{upstream.url}/v1"))
    assert (run.returncode, run.stdout) == (0, "200\n"), run.stderr
    assert upstream.last.headers["authorization"] == "Bearer login-token"
    assert len(upstream.last.results[0]) < len(ROWS) / 2
    assert re.match(r"trimtab: 1 request, m has no known price; trimtab saved \d\d% of its prompt bill\n", run.stderr)
    assert "`prices: {input" in run.stderr and "`trimtab show` lists the cuts" in run.stderr


async def test_a_local_model_gets_its_prefill_and_rescues_in_place_of_a_bill(trimtab):
    async with FakeUpstream(window=2048).running() as ollama:
        run = await finished(trimtab(ASKS, "OPENAI_BASE_URL", "/chat/completions", flags=["--upstream", ollama.url]))
    assert re.search(r"m is local; trimtab rescued 1 oversized prompt and saved \d+% of its prefill", run.stderr)
    assert "price" not in run.stderr


@pytest.mark.parametrize(("file", "told"), [("team.yaml", True), ("default.yml", False)])
async def test_a_folder_of_policies_that_did_not_apply_is_named(trimtab, upstream, tmp_path, file, told):
    (tmp_path / file).write_text("mode: shadow")
    flags = ["--upstream", upstream.url, "--policies", "."]
    run = await finished(trimtab(ASKS, "OPENAI_BASE_URL", "/chat/completions", flags=flags))
    assert ("has no default.yaml" in run.stderr) == told


async def test_the_proxy_goes_the_way_that_the_command_would_have_gone(trimtab, upstream):
    async def as_the_companys_proxy(request):
        return web.json_response({}, status=200 if request.host == "models.invalid" else 403)

    upstream.routes["/v1/chat/completions"] = as_the_companys_proxy
    variables = {"OPENAI_BASE_URL": "http://models.invalid/v1", "HTTP_PROXY": upstream.url}
    run = await finished(trimtab(ASKS, "OPENAI_BASE_URL", "/chat/completions", **variables))
    assert run.stdout == "200\n", run.stderr


@pytest.mark.parametrize("shadow", [False, True])
async def test_the_dollars_spent_are_the_providers_bill(trimtab, shadow):
    async with OpenAI().running() as provider:
        flags = ["--upstream", provider.url] + ["--shadow"] * shadow
        run = await finished(trimtab(ASKS, "OPENAI_BASE_URL", "/chat/completions", flags=flags), "gpt-5.6")
    assert float(re.search(r"\$([\d.]+) spent", run.stderr)[1]) == pytest.approx(provider.usd, abs=0.0001)
    assert ("would have saved $" if shadow else "spent: saved $") in run.stderr


async def test_shadow_beats_the_policy_and_changes_nothing(trimtab, upstream, tmp_path):
    (tmp_path / "policies").mkdir()
    (tmp_path / "policies/default.yaml").write_text("models: {m: {mode: enforce}}")
    flags = ["--shadow", "--upstream", upstream.url, "--policies", "policies"]
    run = await finished(trimtab(ASKS, "OPENAI_BASE_URL", "/chat/completions", flags=flags))
    assert upstream.last.results == [ROWS]
    assert re.search(r"would have saved \d\d%", run.stderr)


@pytest.mark.parametrize(
    ("variable", "base", "path"),
    [
        ("OPENAI_BASE_URL", "/backend-api/codex", "/responses"),
        ("OPENAI_BASE_URL", "/v1beta/openai", "/chat/completions"),
        ("ANTHROPIC_BASE_URL", "/v1/account/anthropic", "/v1/messages"),
    ],
)
async def test_the_upstream_gets_the_path_that_the_command_would_have_used(trimtab, upstream, variable, base, path):
    await finished(trimtab(ASKS, variable, path, **{variable: upstream.url + base}))
    assert base + path in [seen.target for seen in upstream.others]


async def test_warnings_go_to_a_file_and_not_to_the_terminal(trimtab, upstream):
    async def fails(request):
        request.transport.abort()
        await asyncio.sleep(1)

    upstream.script.extend([fails] * 3)
    run = await finished(trimtab(ASKS, "OPENAI_BASE_URL", "/chat/completions", flags=["--upstream", upstream.url]))
    assert run.returncode == 1
    assert "trimtab: 1 request (1 failed)" in run.stderr
    assert "WARNING" not in run.stderr
    assert "WARNING 502" in Path(re.search(r"warnings are in (.*)", run.stderr)[1]).read_text()  # noqa: ASYNC240


async def test_the_exit_status_and_streams_are_the_commands(trimtab):
    run = await finished(
        trimtab("import sys; print(sys.argv[1:]); print('oh', file=sys.stderr); sys.exit(7)", "--", "-h")
    )
    assert (run.returncode, run.stdout) == (7, "['--', '-h']\n")
    assert run.stderr.startswith("oh\ntrimtab: no request came through")
    assert "status 7" in run.stderr
    assert "OPENAI_BASE_URL" in run.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--policies", "absent"], "absent"), (["--store", "ftp://x"], "store"), (["--upstream", "ftp://x"], "http://")],
)
async def test_a_bad_set_up_is_refused_before_the_command_starts(trimtab, flags, message):
    run = await finished(trimtab("print('started')", flags=flags))
    assert (run.returncode, run.stdout) == (1, "")
    assert message in run.stderr
    assert "Traceback" not in run.stderr


@pytest.mark.parametrize(
    ("program", "script", "mode", "status", "cause"),
    [
        ("no-such-agent", "", 0o755, 127, "no-such-agent is not a command"),
        ("python agent", "", 0o755, 127, "no quotes"),
        ("KEY=1", "", 0o755, 127, "Set variables before"),
        ("agent", "", 0o755, 127, "write ./agent"),
        ("./agent", "#!/bin/sh\n", 0o644, 126, "chmod +x"),
        ("./agent", "#!/bin/sh\r\n", 0o755, 126, "Windows line end"),
        ("./agent", "echo\n", 0o755, 126, "no #! line"),
    ],
)
def test_a_command_that_cannot_start_ends_as_in_a_shell(trimtab, tmp_path, program, script, mode, status, cause):
    (tmp_path / "agent").write_bytes(script.encode())
    (tmp_path / "agent").chmod(mode)
    options = trimtab("", flags=["--upstream", "http://127.0.0.1:9"])
    options["args"][-3:] = [program]
    run = subprocess.run(**options, capture_output=True)
    assert run.returncode == status and cause in run.stderr


def test_a_signal_is_passed_on_and_ends_both_alike(trimtab):
    options = trimtab("import time; print('ready', flush=True); time.sleep(100)")
    with subprocess.Popen(**options, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == "ready\n"
        process.terminate()
        assert "no request came through" in process.communicate(timeout=60)[1]
    assert process.returncode == -signal.SIGTERM


AT_A_TERMINAL = """
import os, signal, sys, time, urllib.request
keys = []
signal.signal(signal.SIGINT, lambda *_: (keys.append(1), os.write(1, b"interrupted")))
print("ready", all(map(os.isatty, (0, 1, 2))), flush=True)
while not keys:  # Python would not run the handler for a signal that came just before input() blocks.
    time.sleep(0.01)
input()
os.kill(os.getpid(), signal.SIGTSTP)
print("keys", len(keys), urllib.request.urlopen(os.environ["OLLAMA_HOST"] + "/healthz").status, flush=True)
"""


def test_at_a_terminal_ctrl_c_comes_once_and_a_suspended_agent_returns_to_the_shell(trimtab):
    options, (keyboard, terminal) = trimtab(AT_A_TERMINAL), pty.openpty()
    job_control = 'set -m; "$@"; echo "the shell has it"; fg >/dev/null; echo "status $?"'
    options["args"] = ["bash", "-c", job_control, "bash", *options["args"]]
    shown = bytearray()

    def wait_for(text):
        while text not in shown:
            assert select.select([keyboard], [], [], 60)[0], shown
            shown.extend(os.read(keyboard, 4096))

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    options["args"] = [
        sys.executable,
        "-c",
        "import os, sys; os.login_tty(0); os.execvp('bash', sys.argv[1:])",
        *options["args"],
    ]
    with subprocess.Popen(**options, **streams):
        try:
            wait_for(b"ready True")
            os.write(keyboard, b"\x03")
            wait_for(b"interrupted")
            os.write(keyboard, b"\n")
            wait_for(b"status 0")
        finally:
            os.close(keyboard)
            os.close(terminal)
    assert shown.index(b"the shell has it") < shown.index(b"keys 1 200")


CONVERSES = """
import boto3
messages = [{"role": "user", "content": [{"text": "Hello."}]}]
print(boto3.client("bedrock-runtime").converse(modelId="eu.anthropic.claude-opus-4-8", messages=messages)["stopReason"])
"""


async def test_what_the_command_signed_is_signed_again_with_its_credentials(trimtab):
    async with Bedrock().running() as bedrock:
        variables = aws.ENV | {"AWS_DEFAULT_REGION": aws.REGION, "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": bedrock.url}
        run = await finished(trimtab(CONVERSES, **variables))
    assert (run.stdout, bedrock.turned_away) == ("end_turn\n", []), run.stderr
    assert run.stderr.startswith("trimtab: 1 request, $")


async def test_a_way_round_the_proxy_is_named_before_the_command_starts(trimtab, tmp_path):
    (tmp_path / "claude").write_text("#!/bin/sh\necho started >&2")
    (tmp_path / "claude").chmod(0o700)
    options = trimtab("", CLAUDE_CODE_USE_FOUNDRY="1")
    options["args"][-3:] = ["./claude"]
    first, second, *_ = (await finished(options)).stderr.splitlines()
    assert "go round the proxy" in first and "ANTHROPIC_FOUNDRY_BASE_URL" in first and second == "started"
