"""Where the upstream is, and where on it each of the client's paths lies."""

import base64
import re
from dataclasses import dataclass
from urllib.parse import quote

from yarl import URL

_VERSION_SEGMENT = re.compile(r"/v\d[a-z0-9]*(?:/|$)")
# Roots of an API that has no version in its path: ChatGPT's for Codex, and an Azure deployment.
_UNVERSIONED = re.compile(r"/backend-api/codex\Z|/openai/deployments/[^/]+\Z")
_NO_VERSION = "no-v1"  # the fragment that says so of any other
_HOST = re.compile(r"[\w.:-]+")
_UNESCAPED = "%!$&'()*,+/:;=?@[\\]^`{|}"  # what a client left as it is, and its own escapes, stay so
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
            url = parse_url(text)
        except ValueError:
            raise ValueError(f"the upstream URL has a bad host or port: {_EXAMPLE}") from None
        if url.scheme not in ("http", "https"):
            raise ValueError(f"the upstream URL must start with http:// or https://: {_EXAMPLE}")
        if not has_host(url) or url.host in ("http", "https"):
            raise ValueError(f"the upstream URL has no valid host: {_EXAMPLE}")
        if url.explicit_port == 0:
            raise ValueError("the upstream URL's port must be between 1 and 65535")
        if "://" not in text and _may_be_hosted(url):
            raise ValueError("the upstream URL must start with https://, or with http:// to send keys unencrypted")
        origin, path = str(url.origin()), _without_dot_segments(url.raw_path).rstrip("/")
        root = path.removesuffix("/v1")
        # Some hosts put the API under another version, such as /v1beta/openai or /api/paas/v4.
        is_api_root = _VERSION_SEGMENT.search(path) or _UNVERSIONED.search(path) or url.fragment == _NO_VERSION
        api_root = path if is_api_root else f"{root}/v1"
        return cls(origin, root, api_root, origin + path, url.raw_query_string, login_of(url).encode())

    def locate(self, target: str) -> URL:
        """`target` is a raw path and query. Its escapes are kept: an upstream may tell `%2F` from `/`."""
        path, _, query = quote(target, _UNESCAPED).partition("?")
        # Dot segments are resolved before the prefix is added, so that no target climbs out of it.
        path = _without_dot_segments(path)
        path = self.api_root + path[3:] if path == "/v1" or path.startswith("/v1/") else self.root + path
        query = "&".join(filter(None, (query, self.query)))
        return URL(f"{self.origin}{path}?{query}", encoded=True)


def parse_url(text: str) -> URL:
    """With no scheme, it is http. The path and the query keep their escapes. Raises `ValueError`."""
    whole = text if "://" in text else f"http://{text}"
    url, raw = URL(whole), URL(quote(whole, f"{_UNESCAPED}#"), encoded=True)
    return URL(f"{url.scheme}://{url.raw_authority}{raw.raw_path_qs}#{raw.raw_fragment}", encoded=True)


def _may_be_hosted(url: URL) -> bool:
    """Of a URL that was typed with no scheme. A domain name with no port of its own is likely an API's."""
    host = url.raw_host or ""
    return url.explicit_port in (None, 443) and "." in host and not host.replace(".", "").isdecimal()


def has_host(url: URL) -> bool:
    return bool(_HOST.fullmatch(url.raw_host or ""))


def login_of(url: URL) -> str:
    """The value of a Basic authorization header, if the URL has a user or a password."""
    pair = f"{url.user or ''}:{url.password or ''}"
    return f"Basic {base64.b64encode(pair.encode()).decode()}" if pair != ":" else ""


def _without_dot_segments(path: str) -> str:
    segments: list[str] = []
    for segment in path.removeprefix("/").split("/"):
        if segment == "..":
            del segments[-1:]
        elif segment != ".":
            segments.append(segment)
    return "/" + "/".join(segments)
