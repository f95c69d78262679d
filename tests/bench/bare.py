"""The least that a proxy on our stack can do: Starlette and aiohttp's client."""

import sys
from functools import cache

import aiohttp
import uvicorn
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route


def bare_app(upstream):
    session = cache(lambda: aiohttp.ClientSession(auto_decompress=False))

    async def relay(request):
        headers = [(name, value) for name, value in request.headers.items() if name != "host"]
        reply = await session().post(upstream + request.url.path, headers=headers, data=await request.body())

        async def chunks():
            try:
                async for chunk in reply.content.iter_any():
                    yield chunk
            finally:
                reply.release()

        return StreamingResponse(chunks(), reply.status, media_type=reply.headers["content-type"])

    return Starlette(routes=[Route("/{path:path}", relay, methods=["POST"])])


if __name__ == "__main__":
    uvicorn.run(bare_app(sys.argv[2]), port=int(sys.argv[1]), log_level="warning", timeout_keep_alive=75)
