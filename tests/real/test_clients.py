"""Each recipe of docs/clients.md, in its real client, through the proxy to a scripted model."""

import asyncio
import re
import sys
from itertools import pairwise
from pathlib import Path
from zlib import crc32

import pytest

from tests.support.agents import AGENTS, Errand, run_agent
from tests.support.histories import prose, user
from tests.support.lab import SLOW_SECONDS
from tests.support.recipes import PAGE, follow, recipes

WINDOW = 8192
# Plain words in the middle of a result, which no digest keeps.
LOST_LINE = "the heron stood by the old mill"
PARTS = {f"part{number}.txt": prose(number, 100) for number in range(12)}
PARTS["part0.txt"] = "\n".join([prose(0, 50), LOST_LINE, prose(100, 50)])
PARTS_PAST_WINDOW = 6
FILES = PARTS | {"last.txt": "Nothing more."}
TASK = "Find out why the nightly export fails."
pytestmark = pytest.mark.filterwarnings("ignore:Items? .* on TypedDict class:UserWarning")  # from LiteLLM
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def reading(path):
    """The id is as long as Ollama's. smolagents resends its calls as text, where only the id reads the same."""
    return {"calls": [("read_file", {"path": path}, f"call_{crc32(path.encode()):08x}")]}


def recalling(seen):
    ref = re.search(r"ref=([\w-]+)", seen.text)[1]
    return {"calls": [("context_recall", {"ref": ref, "search": "old mill"})]}


def script(upstream, finish, read=reading):
    """The model reads more than its window holds, recalls a line that it lost, reads on, and ends."""
    parts = iter(PARTS)

    def next_turn(seen):
        # Just after a cut there is headroom, so the last steps must leave the prefix alone.
        if len(upstream.prompts) > PARTS_PAST_WINDOW and not seen.extends(upstream.prompts[-2]):
            upstream.script += [read("last.txt"), finish]
            return recalling(seen)
        upstream.script.append(next_turn)
        return read(next(parts))

    upstream.script.append(next_turn)


async def check_run(proxy, route):
    prompts = proxy.upstream.prompts
    assert not proxy.upstream.script
    assert {seen.target.partition("?")[0] for seen in prompts} == {route}
    assert all(TASK in seen.text and seen.conversation.tokens < WINDOW for seen in prompts)
    assert LOST_LINE in prompts[1].text
    assert LOST_LINE not in prompts[-3].text
    metrics = await proxy.metrics()
    assert set(metrics.by("outcome", "requests_total")) <= {"unchanged", "rewritten"}
    assert metrics.total("fail_opens_total") == 0


def check_recall(prompts):
    before, recalled, following = prompts[-3:]
    assert LOST_LINE in recalled.results[-1]
    assert recalled.extends(before)
    assert following.extends(recalled), "the hidden turn must come back, however the client respells its history"


def test_every_recipe_is_run_at_the_version_that_the_page_names():
    assert set(recipes()) == {recipe for recipe, _, _ in AGENTS.values()} | {"mini-swe-agent"}
    pins = (PAGE.parents[1] / "constraints.txt").read_text().lower().replace("-slim==", "==").split()
    named = dict(re.findall(r"^\| \[([\w-]+)\]\S+ \| ([\d.]+) ", PAGE.read_text(), re.M))
    assert set(named) == set(recipes())
    assert {f"{client}=={version}".lower() for client, version in named.items()} <= set(pins)


@streamed_or_not
@pytest.mark.parametrize("agent", [name for name in AGENTS if name != "CodeAgent"])
async def test_a_long_run_keeps_its_task_and_recalls_what_it_lost(start, monkeypatch, agent, stream):
    proxy = await start(window=WINDOW)
    by_tool = {"calls": [("final_answer", {"answer": "Solved."})]}
    script(proxy.upstream, by_tool if agent == "ToolCallingAgent" else {"text": "Solved."})
    assert await run_agent(agent, proxy.url, Errand("m", FILES, stream), monkeypatch) == "Solved."
    await check_run(proxy, AGENTS[agent][2])
    check_recall(proxy.upstream.prompts)


@pytest.mark.parametrize("agent", ["openai responses", "openai-agents", "pydantic-ai"])
async def test_a_run_on_responses_recalls_from_a_hosted_api_too(start, monkeypatch, agent):
    """There a reply may be stored, which changes when our tools are offered and how a stream opens."""
    proxy = await start(f"guard: {{window: {WINDOW}}}\nresults: {{keep_last: off}}")
    script(proxy.upstream, {"text": "Solved."})
    assert await run_agent(agent, proxy.url, Errand("m", FILES, stream=True), monkeypatch) == "Solved."
    await check_run(proxy, "/v1/responses")
    check_recall(proxy.upstream.prompts)


@streamed_or_not
async def test_an_agent_that_acts_in_code_keeps_its_task_and_gets_no_tool(start, monkeypatch, stream):
    proxy = await start(window=WINDOW)
    actions = [*(f"print(read_file({path!r}))" for path in FILES), "final_answer('Solved.')"]
    proxy.upstream.script += [{"text": f"Thought: next.\n<code>\n{action}\n</code>"} for action in actions]
    assert await run_agent("CodeAgent", proxy.url, Errand("m", FILES, stream), monkeypatch) == "Solved."
    await check_run(proxy, "/v1/chat/completions")
    assert not any(seen.tools for seen in proxy.upstream.prompts)
    breaks = [not later.extends(earlier) for earlier, later in pairwise(proxy.upstream.prompts)]
    assert sum(breaks) <= len(breaks) // 2


async def test_a_coding_agent_runs_from_its_command_line(start, monkeypatch, tmp_path):
    def bash(command):
        return {"calls": [("bash", {"command": command})]}

    proxy = await start(window=WINDOW)
    script(proxy.upstream, bash("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"), lambda path: bash(f"cat {path}"))
    for path, text in FILES.items():
        (tmp_path / path).write_text(text)
    program, *arguments = follow("mini-swe-agent", proxy.url, "m", monkeypatch)["command"]
    monkeypatch.setenv("MSWEA_CONFIGURED", "true")
    monkeypatch.setenv("MSWEA_GLOBAL_CONFIG_DIR", str(tmp_path))
    monkeypatch.setenv("MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT", "1")
    command = [Path(sys.executable).with_name(program), *arguments, "--yolo", "--exit-immediately"]
    pipes = {
        "stdin": asyncio.subprocess.DEVNULL,
        "stdout": asyncio.subprocess.PIPE,
        "stderr": asyncio.subprocess.STDOUT,
    }
    process = await asyncio.create_subprocess_exec(*command, cwd=tmp_path, **pipes)
    try:
        output, _ = await asyncio.wait_for(process.communicate(), SLOW_SECONDS)
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == 0, output.decode()[-3000:]
    assert '"exit_status": "Submitted"' in (tmp_path / "last_mini_run.traj.json").read_text()
    await check_run(proxy, "/v1/chat/completions")
    check_recall(proxy.upstream.prompts)


REFUSED_AS = {
    "openai chat": "BadRequestError",
    "openai responses": "BadRequestError",
    "ollama": "ResponseError",
    "anthropic": "BadRequestError",
    "langchain-openai": "ContextOverflowError",
    "langchain-ollama": "ResponseError",
    "openai-agents": "BadRequestError",
    "pydantic-ai": "ModelHTTPError",
    "ToolCallingAgent": "AgentGenerationError",
    "LiteLLM": "ContextWindowExceededError",
}


@streamed_or_not
@pytest.mark.parametrize(("agent", "error"), REFUSED_AS.items())
async def test_a_refusal_ends_the_run_with_the_clients_own_error(start, monkeypatch, agent, error, stream):
    proxy = await start("guard: {on_overflow: refuse}", window=WINDOW)
    proxy.upstream.script.append(reading("huge.txt"))
    with pytest.raises(Exception, match=f"maximum context length is {WINDOW} tokens") as raised:
        await run_agent(agent, proxy.url, Errand("m", {"huge.txt": prose(0, 900)}, stream), monkeypatch)
    assert error in [kind.__name__ for kind in raised.type.__mro__]
    assert len(proxy.upstream.prompts) == 1
    assert (await proxy.metrics()).total("requests_total", outcome="refused") == 1, "the client retried"


@pytest.mark.parametrize(
    ("prefix", "path", "recognised"),
    [("openai", "/v1", True), ("anthropic", "", True), ("ollama_chat", "", False), ("ollama", "", False)],
)
async def test_which_litellm_providers_recognise_a_refusal(start, monkeypatch, prefix, path, recognised):
    proxy = await start(window=WINDOW)
    names = await asyncio.to_thread(follow, "LiteLLM", proxy.url, "m", monkeypatch)
    request = {"model": f"{prefix}/m", "api_base": proxy.url + path, "messages": [user(prose(0, 900))]}
    with pytest.raises(Exception, match="context_length_exceeded") as raised:
        await asyncio.to_thread(names["complete"], **request)
    assert isinstance(raised.value, names["litellm"].ContextWindowExceededError) == recognised


async def test_langchain_recognises_a_refusal_on_responses_too(start, monkeypatch):
    proxy = await start(window=WINDOW)
    model = (await asyncio.to_thread(follow, "langchain-openai", proxy.url, "m", monkeypatch))["model"]
    from langchain_core.exceptions import ContextOverflowError

    with pytest.raises(ContextOverflowError):
        await asyncio.to_thread(model.model_copy(update={"use_responses_api": True}).invoke, prose(0, 900))
    assert (await proxy.metrics()).total("requests_total", outcome="refused") == 1
