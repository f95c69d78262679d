import asyncio
import logging
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import httpx
import psutil
import pytest
from openai import AsyncOpenAI, OpenAI

import trimtab
from tests.support.proxy import FakeUpstream
from trimtab.ledger.reader import LedgerReader, Viewer
from trimtab.store.open import open_store

# Long enough to be rewritten in a thread.
ASKING = {"model": "m", "messages": [{"role": "user", "content": "Count the crates. " * 3000}]}


@pytest.fixture
async def upstream():
    async with FakeUpstream().running() as server:
        yield server


@pytest.fixture
def store(tmp_path):
    return f"sqlite:///{tmp_path}/store.db"


@contextmanager
def leaving_nothing():
    def state():
        ports = {one.laddr for one in psutil.Process().net_connections() if one.status == psutil.CONN_LISTEN}
        loggers = [logging.getLogger(name) for name in ("trimtab", "uvicorn.access", "asyncio")]
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return (
            ports,
            [(log.handlers[:], log.propagate, log.level) for log in loggers],
            handlers,
            sys.getswitchinterval(),
        )

    threads, before = set(threading.enumerate()), state()
    yield
    assert set(threading.enumerate()) <= threads and state() == before


async def test_a_blocking_program_is_served_and_its_ledger_is_written(upstream, store, tmp_path):
    (tmp_path / "north.yaml").write_text("mode: shadow")

    def program():
        with leaving_nothing(), trimtab.proxy(upstream=upstream.url, policies=tmp_path, store=store) as proxy:
            client = OpenAI(base_url=f"{proxy.url}/t/north/v1", api_key="dummy")
            return client.chat.completions.create(**ASKING).choices[0].message.content

    assert await asyncio.to_thread(program) == "ok"
    opened = open_store(store)
    [entry], _ = await LedgerReader(opened.ledger).requests(Viewer(["north"]), 10)
    await opened.close()
    assert entry.mode == "shadow"


async def test_an_async_program_streams_and_no_key_is_logged(upstream, store, caplog):
    caplog.set_level(logging.INFO)
    client = AsyncOpenAI(api_key="dummy", default_query={"key": "hunter2"})
    async with client, trimtab.proxy(upstream.url, store=store) as proxy:
        client.base_url = f"{proxy.url}/v1"
        chunks = await client.chat.completions.create(**ASKING, stream=True)
        assert "".join([c.choices[0].delta.content or "" async for c in chunks if c.choices]) == "ok"
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("trimtab-proxy")]
    assert not [record for record in caplog.records if record.name == "uvicorn.access"]


async def test_a_cancelled_program_leaves_nothing(store):
    async def program():
        async with trimtab.proxy("http://127.0.0.1:9", store=store):
            await asyncio.Event().wait()

    with leaving_nothing():
        task = asyncio.create_task(program())
        await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task


def test_an_error_in_the_block_ends_a_request_that_still_waits(store):
    silent = socket.create_server(("127.0.0.1", 0))
    embedded = trimtab.proxy(f"127.0.0.1:{silent.getsockname()[1]}", store=store)
    with leaving_nothing(), pytest.raises(KeyError), embedded as proxy:
        client = socket.create_connection(("127.0.0.1", httpx.URL(proxy.url).port))
        client.sendall(b"GET /v1/models HTTP/1.1\r\nHost: localhost\r\n\r\n")
        asked, _ = silent.accept()
        raise KeyError
    with client, asked, silent:
        assert client.recv(100).startswith(b"HTTP/1.1 503")


@pytest.mark.parametrize(
    ("setting", "cause"),
    [({"upstream": "ftp://h"}, "http://"), ({"store": "mysql://h"}, "store"), ({"policies": "nowhere"}, "nowhere")],
)
def test_a_bad_set_up_is_named_on_entering(store, setting, cause):
    with leaving_nothing(), pytest.raises(ValueError, match=cause):
        trimtab.proxy(**{"upstream": "http://127.0.0.1:9", "store": store} | setting).__enter__()


def test_importing_the_package_loads_nothing_else_of_it():
    code = "import sys, trimtab; print([name for name in sys.modules if name.startswith(('trimtab.', 'asyncio'))])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
