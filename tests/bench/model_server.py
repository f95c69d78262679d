"""An upstream that costs next to nothing. It calls a tool, unless the prompt orders text: `chunks=200 pause_ms=1`."""

import asyncio
import re
import sys

from aiohttp import web

from tests.support import wire

_ORDER = re.compile(rb"chunks=(\d+) pause_ms=(\d+)")
_DIALECT_AT = {path: name for name, path in wire.PATHS.items()}
_WORD = "word"
_CALLS = [("run", {"command": "pytest -q"})]


async def answer(request):
    dialect, size, start = _DIALECT_AT[request.path], 0, b""
    async for piece in request.content.iter_any():
        size, start = size + len(piece), start or piece[:2000]
    order = _ORDER.search(start)
    chunks, pause_ms = map(int, order.groups()) if order else (1, 0)
    events = wire.reply_events(dialect, _WORD * 2, () if order else _CALLS, usage=(size // 4, chunks))
    response = web.StreamResponse(headers={"content-type": wire.content_type(dialect, stream=True)})
    await response.prepare(request)
    if order:
        first_word = next(place for place, event in enumerate(events) if _WORD.encode() in event)
        await response.write(b"".join(events[:first_word]))
        events = events[first_word:]
        for number in range(chunks):  # LiteLLM ends a stream that repeats itself.
            await response.write(events[0].replace(_WORD.encode(), b"w%d " % number))
            await asyncio.sleep(pause_ms / 1000)
    await response.write_eof(b"".join(events))
    return response


if __name__ == "__main__":
    app = web.Application()
    app.add_routes([web.post(path, answer) for path in _DIALECT_AT])
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, print=None, backlog=2048)
