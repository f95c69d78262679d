"""Where the upstream is, and where on it each of the client's paths lies."""

import base64
import re
from dataclasses import dataclass

import httpx

_VERSION_SEGMENT = re.compile(r"/v\d[a-z0-9]*(?:/|$)")
# Roots of an API that has no version in its path: ChatGPT's for Codex, and an Azure deployment.
_UNVERSIONED = re.compile(r"/backend-api/codex\Z|/openai/deployments/[^/]+\Z")
_NO_VERSION = "no-v1"  # the fragment that says so of any other
_EXAMPLE = "write it like http://127.0.0.1:11434 or https://api.openai.com/v1"
# For a replay or an inspection, whose server is described and never called.
NOWHERE = "http://127.0.0.1:9"


@dataclass(frozen=True, slots=True, repr=False)
class Address:
    origin: str
    root: str  # the path that stands for `/`
    api_root: str  # the path that stands for `/v1`
    printable: str
    query: str
    credentials: bytes  # an Authorization value, if the URL had a user and password

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Errors never quote the URL, which may hold a password."""
        text = text.strip()
        try:
            url = httpx.URL(text if "://" in text else f"http://{text}")
            host = url.host
        except (httpx.InvalidURL, ValueError):
            raise ValueError(f"the upstream URL has a bad host or port: {_EXAMPLE}") from None
        if url.scheme not in ("http", "https"):
            raise ValueError(f"the upstream URL must start with http:// or https://: {_EXAMPLE}")
        if not host or "%" in host or host in ("http", "https"):
            raise ValueError(f"the upstream URL has no valid host: {_EXAMPLE}")
        if url.port is not None and not 0 < url.port < 65536:
            raise ValueError("the upstream URL's port must be between 1 and 65535")
        origin = f"{url.scheme}://{url.netloc.decode()}"
        path = url.raw_path.decode().partition("?")[0].rstrip("/")
        root = path.removesuffix("/v1")
        # Some hosts put the API under another version, such as /v1beta/openai or /api/paas/v4.
        is_api_root = _VERSION_SEGMENT.search(path) or _UNVERSIONED.search(path) or url.fragment == _NO_VERSION
        api_root = path if is_api_root else f"{root}/v1"
        login = base64.b64encode(f"{url.username}:{url.password}".encode())
        credentials = b"Basic " + login if url.userinfo else b""
        return cls(origin, root, api_root, origin + path, url.query.decode(), credentials)

    def locate(self, target: str) -> httpx.URL:
        """Raises `httpx.InvalidURL`."""
        # Dot segments are resolved before the prefix is added, so that no target climbs out of it.
        bare = httpx.URL(f"{self.origin}/{target.removeprefix('/').replace('#', '%23')}")
        path, mark, query = bare.raw_path.decode().partition("?")
        path = self.api_root + path[3:] if path == "/v1" or path.startswith("/v1/") else self.root + path
        if self.query:
            mark, query = "?", f"{query}&{self.query}".removeprefix("&")
        return httpx.URL(self.origin + path + mark + query)
