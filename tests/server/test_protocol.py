import asyncio

import uvicorn
from uvicorn.server import ServerState

from tests.support.edge import PATIENCE, connection_to
from trimtab.server.protocol import Protocol


async def test_a_head_that_stalls_is_closed_like_an_idle_connection():
    config = uvicorn.Config(lambda scope, receive, send: None, timeout_keep_alive=0.05, log_config=None)
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Protocol(config, ServerState(), {}), "127.0.0.1")
    async with server, connection_to(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}") as (reader, writer):
        writer.write(b"POST /v1/chat/completions HTTP/1.1\r\nHost: local")
        assert await asyncio.wait_for(reader.read(), PATIENCE) == b""
