"""A relay in front of a real server. The lab's model is too small to call tools, so a script takes those turns."""

import aiohttp
from aiohttp import web

from tests.support import wire
from tests.support.proxy import FakeUpstream, Seen


class StandIn(FakeUpstream):
    """`script` answers the next prompts that have tools, as in `FakeUpstream`. All else reaches the server.

    `real` holds the prompts that reached it, and `replies` the bodies that it answered them with.
    """

    def __init__(self, server):
        super().__init__()
        self._server, self.real, self.replies = server, [], []

    async def _handle(self, request):
        seen = Seen(request.method, request.raw_path, request.headers, await request.read())
        fields = seen.json if request.path in wire.PATHS.values() else {}
        is_prompt = bool(fields.get("messages") or fields.get("input")) and not fields.get("_debug_render_only")
        if is_prompt and self.script and seen.tools:
            return await super()._handle(request)
        body = bytearray()
        if is_prompt:
            self.real.append(seen)
            self.replies.append(body)
        url, headers = self._server.url + seen.target, {"content-type": "application/json"}
        async with aiohttp.request(seen.method, url, data=seen.body, headers=headers) as reply:
            response = web.StreamResponse(status=reply.status, headers={"content-type": reply.content_type})
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                body += chunk
                await response.write(chunk)
            return response


def calling(name, **arguments):
    """A turn for the script. It reports no usage, from which the proxy would learn a false count."""
    return {"calls": [(name, arguments)], "usage": None}
