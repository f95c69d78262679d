"""A few runs whose upstream bytes are frozen. After a deliberate change: `python -m tests.support.golden`."""

import asyncio
import hashlib
import json
import tempfile
from pathlib import Path

from tests.support.histories import TOOLS, assistant, many_tools, opening, prose, requests_of, run, step, user
from tests.support.proxy import Proxies
from tests.support.wire import CHAT_DIALECTS

FILE = Path(__file__).parent.parent / "server" / "golden.json"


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
    "many tools": ("", None, _two_requests(), TOOLS + many_tools(60), None),
    "recall": ("cache: {breaks: always}\nresults: {keep_last: 2}", None, run(8), TOOLS, 5),
    "window": ("", 4096, run(16), TOOLS, None),
    "chat": ("", 2048, _chat(), [], None),
}


def _recall(seen):
    return {"calls": [("context_recall", {"ref": seen.text.partition("ref=")[2].split()[0]})]}


async def digests(start, name, dialect):
    """A short hash of each body that the upstream gets."""
    policy, window, messages, tools, recalls_at = RUNS[name]
    proxy = await start(policy, window=window)
    for number, history in enumerate(requests_of(messages)):
        if number == recalls_at:
            call = messages[len(history)]["tool_calls"][0]["function"]
            proxy.upstream.script += [_recall, {"calls": [(call["name"], json.loads(call["arguments"]))]}]
        await proxy.sent(history, dialect, **({"tools": tools} if tools else {}))
        await proxy.idle()
    return " ".join(hashlib.sha256(seen.body).hexdigest()[:6] for seen in proxy.upstream.prompts)


async def _write():
    found = {}
    for name in RUNS:
        for dialect in CHAT_DIALECTS:
            with tempfile.TemporaryDirectory() as folder:
                async with Proxies(Path(folder)) as start:
                    found[f"{name}, {dialect}"] = await digests(start, name, dialect)
    return json.dumps(found, indent=1) + "\n"


if __name__ == "__main__":
    FILE.write_text(asyncio.run(_write()))
