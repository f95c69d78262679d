"""Which Host and Origin may come in. A page in a browser must not reach through us what Ollama keeps shut."""

import ipaddress
import socket
from urllib.parse import urlsplit

from trimtab.dialects.base import Headers, ProxyError
from trimtab.policy.globs import matches
from trimtab.server.access import header_text
from trimtab.server.config import Config

_LOCAL_SUFFIXES = (".localhost", ".local", ".internal")
_LOCAL_ORIGIN_HOSTS = ("localhost", "127.0.0.1", "0.0.0.0", "::1")
_APP_SCHEMES = ("app", "file", "tauri", "vscode-webview", "vscode-file")


class Origins:
    def __init__(self, config: Config) -> None:
        self._loopback = config.is_loopback
        # A container listens everywhere even when its port is published on loopback, so it asks for the check.
        self._checks_host = self._loopback or bool(config.allow_hosts)
        self._hosts = ("localhost", socket.gethostname().lower(), *(host.lower() for host in config.allow_hosts))
        self._origins = config.allow_origins

    def admit(self, headers: dict[bytes, bytes], own_route: bool) -> None:
        """Raises a 403 if the request may not come in. Beyond loopback, the upstream judges its own routes."""
        if self._checks_host:
            self.admit_host(headers)
        origin = header_text(headers, b"origin")
        if origin and (self._loopback or own_route) and not self._is_local_origin(origin):
            fix = "Start trimtab with --allow-origins to admit it."
            raise ProxyError(403, "forbidden_origin", f"This Origin is not allowed. {fix}")

    def admit_host(self, headers: dict[bytes, bytes]) -> None:
        """Raises a 403 for a foreign name: any web page can make its own name resolve to us, and read our answers."""
        if not self._is_local_host(header_text(headers, b"host")):
            fix = "Start trimtab with --allow-hosts to admit it."
            raise ProxyError(403, "forbidden_host", f"This Host header is not allowed. {fix}")

    def cors(self, headers: dict[bytes, bytes]) -> Headers:
        """What lets a page of an admitted origin read an answer of our own. Empty for any other caller."""
        if not (origin := header_text(headers, b"origin")) or not self._is_local_origin(origin):
            return ()
        allowed = (b"access-control-allow-origin", headers[b"origin"])
        return (allowed, (b"access-control-expose-headers", b"*"), (b"vary", b"Origin"))

    def _is_local_host(self, host: str) -> bool:
        if not host or (host.startswith("127.0.0.1:") and host[10:].isdecimal()):
            return True
        name = (host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]).lower()
        try:
            address = ipaddress.ip_address(name)
        except ValueError:
            return name.endswith(_LOCAL_SUFFIXES) or name in self._hosts or matches(name, self._hosts)
        return address.is_private or matches(name, self._hosts)

    def _is_local_origin(self, origin: str) -> bool:
        try:
            parts = urlsplit(origin)
        except ValueError:
            return False
        on_this_machine = parts.scheme in ("http", "https") and parts.hostname in _LOCAL_ORIGIN_HOSTS
        return on_this_machine or parts.scheme in _APP_SCHEMES or matches(origin, self._origins)


def preflight(headers: dict[bytes, bytes]) -> Headers:
    """What lets a browser post a prompt with the headers that it asks for, for as long as Ollama allows: 12 hours."""
    return (
        (b"access-control-allow-methods", b"POST"),
        (b"access-control-allow-headers", headers.get(b"access-control-request-headers", b"content-type")),
        (b"access-control-max-age", b"43200"),
    )
