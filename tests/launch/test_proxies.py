import asyncio
import socket

import httpx

from tests.support.proxy import FakeUpstream
from trimtab.launch.proxies import Proxies
from trimtab.server.config import Config


async def test_a_request_for_another_region_takes_its_detour(tmp_path, monkeypatch):
    for process_wide in ("configure_logging", "tune_interpreter"):
        monkeypatch.setattr(f"trimtab.launch.proxies.{process_wide}", lambda **_: None)
    async with FakeUpstream().running() as usual, FakeUpstream().running() as other:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            proxies = Proxies(Config(upstream="", store=f"sqlite:///{tmp_path}/store.db"), listener)
            url = proxies.redirect(f"{usual.url}/v1", detours={"/locations/eu/": f"{other.url}/v1"})

            def ask():
                with proxies.serving():
                    for location in ("us", "eu"):
                        httpx.get(f"{url}/locations/{location}/models", trust_env=False)

            await asyncio.to_thread(ask)
    assert [seen.target for seen in usual.others] == ["/v1/locations/us/models"]
    assert [seen.target for seen in other.others] == ["/v1/locations/eu/models"]
