"""A few runs whose prompts are kept as text. After a deliberate change: `python -m tests.support.golden`."""

import asyncio
import json
import tempfile
from pathlib import Path

from tests.support.histories import TOOLS, assistant, many_tools, opening, prose, requests_of, run, step, user
from tests.support.proxy import Proxies

FOLDER = Path(__file__).parent.parent / "server" / "golden"


def _records(seed):
    return json.dumps([{"id": seed * 100 + n, "state": "open", "owner": f"team-{n}"} for n in range(30)], indent=2)


def _two_requests():
    first = [message for n in range(8) for message in step(n, _records(n), name="list_jobs", arguments={"page": n})]
    second = [message for n in range(8, 22) for message in step(n, prose(n, 90), text=f"Reading part {n}.")]
    return [*opening(), *first, assistant("Job 207 is stuck."), user("Now look into topic7."), *second]


def _chat():
    turns = [[user(f"Question {n}: {prose(n, 2)}"), assistant(prose(100 + n, 12))] for n in range(24)]
    return [*(message for turn in turns for message in turn), user("What did I ask first?")]


# By name: the policy, the upstream's window, the history, the tools, and the step at which the model recalls.
RUNS = {
    "default": ("", None, _two_requests(), TOOLS, None),
    "many-tools": ("", None, _two_requests(), TOOLS + many_tools(60), None),
    "recall": ("cache: {breaks: always}\nresults: {keep_last: 2}", None, run(8), TOOLS, 5),
    "window": ("", 4096, run(16), TOOLS, None),
    "chat": ("", 2048, _chat(), [], None),
}


def _recall(seen):
    return {"calls": [("context_recall", {"ref": seen.text.partition("ref=")[2].split()[0]})]}


async def transcript(start, name, dialect="openai"):
    """The steps at which the cache broke, and the last prompt. Of what went on unchanged, only the start is shown."""
    policy, window, messages, tools, recalls_at = RUNS[name]
    proxy = await start(policy, window=window)
    for number, history in enumerate(requests_of(messages)):
        if number == recalls_at:
            call = messages[len(history)]["tool_calls"][0]["function"]
            proxy.upstream.script += [_recall, {"calls": [(call["name"], json.loads(call["arguments"]))]}]
        await proxy.sent(history, dialect, **({"tools": tools} if tools else {}))
        await proxy.idle()
    prompts, theirs = proxy.upstream.prompts, {message["content"] for message in messages}
    broke = [
        at for at in range(1, len(prompts)) if prompts[at].texts[: len(prompts[at - 1].texts)] != prompts[at - 1].texts
    ]
    lines = [f"breaks: {broke}", f"tools: {' '.join(tool.name for tool in prompts[-1].conversation.toolset.tools)}"]
    for message in prompts[-1].conversation.messages:
        lines += [f"## {message.role} {' '.join(call.name for call in message.calls)}".strip()]
        lines += [f"(as it came) {message.text[:40]!r}" if message.text in theirs else message.text] * bool(
            message.text
        )
    return "\n".join(lines) + "\n"


async def _write():
    FOLDER.mkdir(exist_ok=True)
    for name in RUNS:
        with tempfile.TemporaryDirectory() as folder:
            async with Proxies(Path(folder)) as start:
                (FOLDER / f"{name}.txt").write_text(await transcript(start, name))


if __name__ == "__main__":
    asyncio.run(_write())
