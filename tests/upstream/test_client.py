import asyncio
import gzip
import zlib
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.lab import free_port
from tests.support.model_servers import connected
from trimtab.upstream.address import Address
from trimtab.upstream.client import Upstream, UpstreamError
from trimtab.upstream.inflate import PIECE_BYTES, Inflater, zstd

OK = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok"
STREAM = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n"


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


@asynccontextmanager
async def wire(answer, login="", **options):
    """A server that keeps each request's head. `answer` is bytes, or a function of the connection's two ends."""
    seen = SimpleNamespace(heads=[], connections=[], asked=asyncio.Event(), hung_up=asyncio.Event())

    async def serve(reader, writer):
        seen.connections.append(writer)
        try:
            while True:
                seen.heads.append(await reader.readuntil(b"\r\n\r\n"))
                seen.asked.set()
                if callable(answer):
                    await answer(reader, writer)
                else:
                    writer.write(answer)
        except (asyncio.IncompleteReadError, ConnectionError):
            seen.hung_up.set()
        finally:
            writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=500)
    seen.host = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    async with server, asyncio.timeout(60), connected(login + seen.host, **options) as seen.upstream:
        yield seen


async def fetch(upstream, method="GET", target="/", headers=(), body=b"", decode=False):
    response = await upstream.open(method, target, headers, body)
    try:
        response.body = b"".join([piece async for piece in (response.decoded() if decode else response.raw())])
    finally:
        await response.close()
    return response


async def pieces(*chunks):
    for piece in chunks:
        yield piece


@pytest.mark.parametrize(
    ("url", "target", "located"),
    [
        ("localhost:11434", "/api/chat", "http://localhost:11434/api/chat"),
        (" http://h/v1/ ", "/v1/models", "http://h/v1/models"),
        ("http://h/v1", "/api/tags", "http://h/api/tags"),
        ("http://[::1]:80/v1", "/", "http://[::1]/"),
        ("https://h/api/v1", "/v1/models?a=%2F&b", "https://h/api/v1/models?a=%2F&b"),
        ("https://h/openai", "/v1/models/a%2Fb", "https://h/openai/v1/models/a%2Fb"),
        ("https://h/v1beta/openai/", "/v1/models", "https://h/v1beta/openai/models"),
        ("https://chatgpt.com/backend-api/codex", "/v1/responses", "https://chatgpt.com/backend-api/codex/responses"),
        ("https://chatgpt.com/backend-api/codex/", "/responses", "https://chatgpt.com/backend-api/codex/responses"),
        (
            "https://h/openai/deployments/d?api-version=1",
            "/v1/chat/completions",
            "https://h/openai/deployments/d/chat/completions?api-version=1",
        ),
        ("https://h#no-v1", "/v1/models", "https://h/models"),
        ("https://h/api/paas/v4", "/v1/models", "https://h/api/paas/v4/models"),
        ("https://h/openai/v1?api-version=1", "/v1/x?a=b", "https://h/openai/v1/x?a=b&api-version=1"),
        ("https://h/team/v1", "/v1/../../x", "https://h/team/x"),
        ("https://h", "/model/arn%3Aaws%2Fa:b/invoke?a=%3a+#", "https://h/model/arn%3Aaws%2Fa:b/invoke?a=%3a+%23"),
        ("https://h/a%3Ab c?sig=%2B%3D", "/x y", "https://h/a%3Ab%20c/x%20y?sig=%2B%3D"),
        ("HTTPS://Bücher.example:443", "/x", "https://xn--bcher-kva.example/x"),
        ("https://h", "//other/x", "https://h//other/x"),
        ("https://h", "@other/x", "https://h/@other/x"),
    ],
)
def test_where_a_target_lies(url, target, located):
    assert str(Address.parse(url).locate(target)) == located


@pytest.mark.parametrize(
    "url",
    ["", "http://", "ftp://u:secret@h", "http://u:secret@h:port", "h:99999", "http:/h", "a b", "http://u:secret/@h"],
)
def test_a_bad_url_is_explained_and_not_quoted(url):
    with pytest.raises(ValueError, match="upstream URL") as raised:
        Upstream(url)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("url", ["api.example.com", "api.example.com/v1", "api.example.com:443"])
def test_a_domain_with_no_scheme_is_not_sent_keys_over_plain_http(url):
    with pytest.raises(ValueError, match="must start with https://"):
        Address.parse(url)


@pytest.mark.parametrize("url", ["localhost", "litellm", "10.0.0.7", "gpu.example.com:11434"])
def test_a_server_of_ones_own_needs_no_scheme(url):
    assert Address.parse(url).origin == f"http://{url}"


async def test_only_the_clients_end_to_end_headers_go_out():
    headers = [(b"host", b"proxy"), (b"connection", b"X-Hop"), (b"x-hop", b"1"), (b"te", b"trailers")]
    headers += [(b"content-length", b"999"), (b"expect", b"100-continue"), (b"x-name", "é".encode())]
    async with wire(OK) as server:
        await fetch(server.upstream, "POST", "/v1/x?q=%20", headers, b"{}")
    expected = f"post /v1/x?q=%20 http/1.1\r\nhost: {server.host}\r\nx-name: é\r\ncontent-length: 2\r\n\r\n"
    assert server.heads[0].decode().lower() == expected


async def test_redirects_and_cookies_are_the_clients_business():
    head = b"HTTP/1.1 307 X\r\nLocation: /b\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\nKeep-Alive: timeout=5\r\n"
    async with wire(head + b"Content-Length: 0\r\n\r\n") as server:
        await fetch(server.upstream)
        response = await fetch(server.upstream)
    assert response.status == 307
    kept = [(b"Location", b"/b"), (b"Set-Cookie", b"a=1"), (b"Set-Cookie", b"b=2"), (b"Content-Length", b"0")]
    assert response.headers == kept
    assert server.heads[0] == server.heads[1]
    assert (len(server.heads), len(server.connections)) == (2, 1)


async def test_a_login_in_the_url_is_sent_and_never_shown():
    async with wire(OK, login="me:secret@") as server:
        await fetch(server.upstream, headers=[(b"Authorization", b"Bearer unused")])
    assert b"authorization: Basic bWU6c2VjcmV0\r\n" in server.heads[0]
    assert server.upstream.address == f"http://{server.host}"


@pytest.mark.parametrize(
    ("headers", "sent"), [([], b"2\r\nab\r\n1\r\nc\r\n0\r\n\r\n"), ([(b"content-length", b"3")], b"abc")]
)
async def test_an_upload_is_streamed(headers, sent):
    async def echo(reader, writer):
        writer.write(STREAM + b"\r\n" + chunk(await reader.readexactly(len(sent))) + chunk(b""))

    async with wire(echo) as server:
        assert (await fetch(server.upstream, "PUT", "/", headers, pieces(b"", b"ab", b"c"))).body == sent


async def test_an_empty_stream_is_no_body():
    async with wire(OK) as server:
        await fetch(server.upstream, body=pieces(b""))
    assert server.heads == [f"GET / HTTP/1.1\r\nHost: {server.host}\r\n\r\n".encode()]


@pytest.mark.parametrize("method", ["GET", "POST", "DELETE"])
async def test_a_dropped_request_is_never_sent_again(method):
    async def drop_the_second(reader, writer):
        writer.write(OK) if len(server.heads) == 1 else writer.close()

    async with wire(drop_the_second) as server:
        await fetch(server.upstream)
        with pytest.raises(UpstreamError, match="closed the connection"):
            await fetch(server.upstream, method)
    assert len(server.heads) == 2


async def test_llama_servers_connections_are_not_reused():
    async with wire(OK.replace(b"OK\r\n", b"OK\r\nServer: llama.cpp\r\n")) as server:
        assert [(await fetch(server.upstream)).body for _ in range(2)] == [b"ok", b"ok"]
    assert len(server.connections) == 2


async def test_cancelling_before_the_first_byte_hangs_up():
    async with wire(b"") as server:
        waiting = asyncio.create_task(fetch(server.upstream))
        await server.asked.wait()
        assert not server.hung_up.is_set()
        waiting.cancel()
        await server.hung_up.wait()


@pytest.mark.parametrize("compressed", [False, True])
async def test_an_event_arrives_before_the_end_and_closing_hangs_up(compressed):
    packer = zlib.compressobj(wbits=31)
    packed = b"content-encoding: gzip\r\n\r\n" + chunk(packer.compress(b"first") + packer.flush(zlib.Z_SYNC_FLUSH))
    async with wire(STREAM + (packed if compressed else b"\r\n" + chunk(b"first"))) as server:
        response = await server.upstream.open("GET", "/", [], b"")
        assert await anext(response.decoded()) == b"first"
        await response.close()
        await server.hung_up.wait()


async def test_an_unread_reply_holds_the_server_back():
    async def flood(reader, writer):
        writer.write(STREAM + b"\r\n" + chunk(bytes(64 << 20)))

    async with wire(flood) as server:
        response = await server.upstream.open("GET", "/", [], b"")
        await asyncio.sleep(0.3)
        assert server.connections[0].transport.get_write_buffer_size() > 32 << 20
        await response.close()


async def test_connections_are_not_limited():
    async with wire(STREAM + b"\r\n") as server:
        responses = await asyncio.gather(*(server.upstream.open("GET", "/", [], b"") for _ in range(150)))
        assert len(server.connections) == 150
        await asyncio.gather(*(response.close() for response in responses))


@pytest.mark.parametrize("answer", [b"", STREAM + b"\r\n" + chunk(b"a")], ids=["before", "within"])
async def test_silence_times_out(answer):
    async with wire(answer, read_timeout=0.05) as server:
        with pytest.raises(UpstreamError, match="silent") as raised:
            await fetch(server.upstream)
    assert raised.value.timed_out


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (b"SSH-2.0 secret\r\n\r\n", "valid HTTP"),
        (STREAM + b"\r\n" + chunk(b"secret"), "broke off"),
        (b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nsecret", "broke off"),
        (STREAM + b"content-encoding: gzip\r\n\r\n" + chunk(gzip.compress(b"abc")[:-4]) + chunk(b""), "cut-off"),
        (STREAM + b"content-encoding: br\r\n\r\n" + chunk(b"a") + chunk(b""), "content encoding"),
    ],
)
async def test_a_broken_reply_raises_in_our_own_words(answer, words):
    async def then_close(reader, writer):
        writer.write(answer)
        writer.close()

    async with wire(then_close) as server:
        with pytest.raises(UpstreamError, match=words) as raised:
            await fetch(server.upstream, target="/?key=secret", decode=True)
    assert "secret" not in str(raised.value)
    assert not raised.value.timed_out


async def test_a_dead_upstream_is_named_without_its_secrets():
    async with connected(f"http://me:secret@127.0.0.1:{free_port()}/v1?key=secret") as upstream:
        with pytest.raises(UpstreamError, match="cannot be reached: connection refused") as raised:
            await fetch(upstream)
    assert "secret" not in str(raised.value)


@given(
    st.lists(st.binary(max_size=50) | st.sampled_from([bytes(PIECE_BYTES), bytes(200_000)]), min_size=1, max_size=2),
    st.sampled_from([(b"gzip", 31), (b"deflate", 15), (b"deflate", -15), (b"zstd", 0)]),
    st.sampled_from([1, 7, 10_000]),
)
def test_inflating_does_not_depend_on_chunking(members, form, size):
    packed = b"".join(zlib.compress(member, wbits=form[1]) if form[1] else zstd.compress(member) for member in members)
    inflater = Inflater(form[0])
    out = [piece for start in range(0, len(packed), size) for piece in inflater.feed(packed[start : start + size])]
    inflater.finish()
    assert b"".join(out) == b"".join(members)
    assert all(len(piece) <= PIECE_BYTES for piece in out)


async def test_a_closed_upstream_fails_like_any_other():
    async with wire(OK) as server:
        await fetch(server.upstream)
        await server.upstream.close()
        with pytest.raises(UpstreamError):
            await fetch(server.upstream)
