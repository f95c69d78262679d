"""Reaching an upstream through a company's proxy."""

import asyncio
import base64
import re
import ssl
from contextlib import suppress
from types import SimpleNamespace

import pytest
import trustme
from aiohttp import web

from tests.support import wire
from tests.support.edge import body_of, log
from tests.support.lab import free_port
from tests.support.model_servers import connected
from tests.support.proxy import FakeUpstream
from trimtab.cli.main import main
from trimtab.upstream.calls import call
from trimtab.upstream.client import UpstreamError
from trimtab.upstream.outbound import proxy_for

__all__ = ["log"]

LOGIN = "me:s%40cret@"


@pytest.fixture(autouse=True)
def no_proxy_of_the_machine(monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
async def company(tmp_path, monkeypatch):
    """An Ollama at `secure` (TLS) and at `plain`, and a proxy at `host` that wants a login and reaches only those."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    upstream, asked, ends = FakeUpstream(window=4096), [], []
    runner = web.ServerRunner(web.Server(upstream._handle), shutdown_timeout=0.1)
    await runner.setup()
    for tls in (context, None):
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    secure, plain = (port for _, port in runner.addresses)

    async def pipe(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(65_536):
                writer.write(data)
        writer.close()

    async def serve(reader, writer):
        ends.append(writer)
        head = await reader.readuntil(b"\r\n\r\n")
        asked.append(head.partition(b" HTTP/")[0].decode())
        if not re.search(rb"(?i:proxy-authorization): Basic %b\r" % base64.b64encode(b"me:s@cret"), head):
            writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\ncontent-length: 0\r\n\r\n")
            return
        tunnel = head.startswith(b"CONNECT")
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", secure if tunnel else plain)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n") if tunnel else far_writer.write(head)
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as proxy:
        upstream.url = f"https://127.0.0.1:{secure}"
        host = f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        yield SimpleNamespace(
            upstream=upstream, secure=upstream.url, plain=f"http://127.0.0.1:{plain}", host=host, asked=asked
        )
        for end in ends:
            end.close()
    await runner.cleanup()


@pytest.mark.parametrize("setting", ["env", "url"])
async def test_probes_and_streams_go_through_the_tunnel(start, company, log, monkeypatch, setting):
    url = f"http://{LOGIN}{company.host}"
    monkeypatch.setenv("HTTPS_PROXY", url if setting == "env" else "")
    proxy = await start(upstream=company.upstream, upstream_proxy="env" if setting == "env" else url)
    response = await proxy.client.post(wire.PATHS["openai"], content=body_of("openai", stream=True))
    assert response.text.rstrip().endswith("[DONE]")
    assert set(company.asked) == {f"CONNECT {company.secure.removeprefix('https://')}"}
    received = company.upstream.others + company.upstream.prompts
    assert "/api/show" in [seen.target for seen in received]
    assert not any("proxy-authorization" in seen.headers for seen in received)
    assert "cret" not in log.text


async def test_a_plain_upstream_is_asked_for_by_its_url(company):
    async with connected(company.plain, proxy=LOGIN + company.host) as upstream:
        assert (await call(upstream, "/api/version", [])).status == 200
    assert company.asked == [f"GET {company.plain}/api/version"]


async def test_each_fault_names_who_is_at_fault_and_no_password(company, monkeypatch):
    async def fault(url, proxy):
        async with connected(url, proxy=proxy) as upstream:
            with pytest.raises(UpstreamError) as raised:
                await call(upstream, "/", [])
        assert "cret" not in str(raised.value)
        return str(raised.value)

    for url in (company.secure, company.plain):
        assert f"proxy at http://{company.host} answered 407" in await fault(url, f"me:secret@{company.host}")
    dead = f"127.0.0.1:{free_port()}"
    assert f"the proxy at http://{dead} cannot be reached" in await fault(company.secure, LOGIN + dead)
    monkeypatch.delenv("SSL_CERT_FILE")
    assert f"upstream at {company.secure} has a certificate" in await fault(company.secure, LOGIN + company.host)


async def test_a_502_and_doctor_suggest_the_flag_and_doctor_takes_it(start, company, monkeypatch, tmp_path, capsys):
    async def doctor(*flags):
        status = await asyncio.to_thread(main, ["doctor", f"--store=sqlite:///{tmp_path}/store", *flags])
        return status, capsys.readouterr().out

    dead = SimpleNamespace(url=f"https://127.0.0.1:{free_port()}")
    assert "--upstream-proxy" not in (await doctor("--upstream", dead.url))[1]
    monkeypatch.setenv("HTTPS_PROXY", f"http://{LOGIN}{company.host}")
    response = await (await start(upstream=dead)).chat([{"role": "user", "content": "hi"}])
    assert response.status_code == 502
    for text in (response.text, (await doctor("--upstream", dead.url))[1]):
        assert "HTTPS_PROXY is set" in text and "--upstream-proxy env" in text and "cret" not in text
    assert not company.asked
    _, printed = await doctor("--upstream", company.secure, "--upstream-proxy", "env")
    assert f"Ollama at {company.secure} (through http://{company.host})" in printed
    assert company.asked


@pytest.mark.parametrize(
    ("exempt", "origin", "direct"),
    [
        ("", "https://api.example.com", False),
        ("*", "https://api.example.com", True),
        ("localhost, .example.com", "https://api.example.com", True),
        ("*.Example.com", "https://api.example.com", True),
        ("ample.com", "https://api.example.com", False),
        ("example.com:443", "https://example.com", True),
        ("example.com:8443", "https://example.com", False),
        ("10.0.0.0/8", "https://10.1.2.3:8000", True),
        ("10.0.0.0/8", "https://11.1.2.3", False),
        ("::1", "https://[::1]:8000", True),
        ("", "http://api.example.com", True),
    ],
)
def test_the_environment_decides_by_scheme_and_no_proxy(exempt, origin, direct):
    assert (proxy_for("env", origin, {"https_proxy": "proxy:3128", "NO_PROXY": exempt}) is None) == direct


@pytest.mark.parametrize("url", ["socks5://me:secret@p:1", "http://me:secret@p:x", "me:12/secret@p", "me:secret@"])
def test_a_bad_proxy_is_named_by_its_source_and_never_quoted(url):
    for setting, source in [(url, "--upstream-proxy"), ("env", "HTTPS_PROXY")]:
        with pytest.raises(ValueError, match=source) as raised:
            proxy_for(setting, "http://h", {"HTTPS_PROXY": url})
        assert "secret" not in str(raised.value)


async def test_inspect_asks_for_the_window_through_the_proxy(company):
    flags = ["--upstream", company.secure, "--upstream-proxy", f"http://{LOGIN}{company.host}"]
    assert await asyncio.to_thread(main, ["inspect", "--example", *flags]) == 0
    assert company.asked
