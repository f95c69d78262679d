"""The least that a proxy on our stack can do: Starlette, and httpx's request on the bare aiohttp transport."""

import sys

import httpx
import uvicorn
from httpx_aiohttp import AiohttpTransport
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route


def bare_app(upstream):
    transport = AiohttpTransport(verify=False)

    async def relay(request):
        headers = [(name, value) for name, value in request.headers.raw if name != b"host"]
        sent = httpx.Request("POST", upstream + request.url.path, headers=headers, content=await request.body())
        reply = await transport.handle_async_request(sent)

        async def chunks():
            try:
                async for chunk in reply.stream:
                    yield chunk
            finally:
                await reply.aclose()

        return StreamingResponse(chunks(), reply.status_code, media_type=reply.headers["content-type"])

    return Starlette(routes=[Route("/{path:path}", relay, methods=["POST"])])


if __name__ == "__main__":
    uvicorn.run(bare_app(sys.argv[2]), port=int(sys.argv[1]), log_level="warning", timeout_keep_alive=75)
