"""Drives a dialect as the server does, with no network."""

import json

from tests.support.wire import PATHS, convert
from trimtab.dialects.registry import DIALECTS

OWN_TOOLS = frozenset(["context_recall", "context_find_tools"])
RECALL = ("context_recall", {"ref": "r1"})
READ = ("read", {"path": "a.py"})


def parse(dialect, request):
    return DIALECTS[PATHS[dialect]].parse(request if isinstance(request, bytes) else json.dumps(request).encode())


def new_reply(dialect, *, stream=True, own_tools=OWN_TOOLS, rendered=False, reported_prompt=None, **fields):
    chat = {"model": "m", "stream": stream, "messages": [{"role": "user", "content": "go"}]}
    request = parse(dialect, convert(dialect, chat) | fields)
    return request.reply(rendered=rendered, own_tools=own_tools, reported_prompt=reported_prompt)


def splice(reply, *bodies, size=1 << 30):
    """Feeds one body a round, in chunks of `size`. Gives the client's bytes and the rounds."""
    sent, rounds = [], []
    for body in bodies:
        data = body if isinstance(body, bytes) else b"".join(body)
        sent += [reply.feed(data[start : start + size]) for start in range(0, len(data), size)]
        rounds.append(reply.end_round())
    return b"".join(sent) + reply.finish(), rounds
