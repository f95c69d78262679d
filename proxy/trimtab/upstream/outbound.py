"""Chooses the HTTP proxy, if any, through which an upstream is reached. No error here quotes a URL."""

import ipaddress
import os
from collections.abc import Mapping

from yarl import URL

from trimtab.upstream.address import has_host, parse_url

FROM_ENVIRONMENT = "env"


def proxy_for(setting: str | None, origin: str, environment: Mapping[str, str] = os.environ) -> URL | None:
    """`setting` is the value of --upstream-proxy. Raises `ValueError` for a bad URL, even one for the other scheme."""
    if not setting:
        return None
    if setting.strip().lower() != FROM_ENVIRONMENT:
        return _parsed(setting, "--upstream-proxy")
    urls = {name: _variable(environment, name) for name in ("HTTP_PROXY", "HTTPS_PROXY")}
    proxies = {name: _parsed(url, name) for name, url in urls.items() if url}
    upstream = URL(origin)
    return None if _is_exempt(upstream, environment) else proxies.get(f"{upstream.scheme.upper()}_PROXY")


def unused_proxy(origin: str, environment: Mapping[str, str] = os.environ) -> str:
    """What to tell a user who cannot reach `origin` directly. Empty unless the environment names a proxy for it."""
    upstream = URL(origin)
    names = [name for name in (f"{upstream.scheme.upper()}_PROXY", "HTTPS_PROXY") if _variable(environment, name)]
    if not names or _is_exempt(upstream, environment):
        return ""
    return f"{names[0]} is set, but trimtab uses a proxy only with `--upstream-proxy env` or `--upstream-proxy URL`"


def _variable(environment: Mapping[str, str], name: str) -> str:
    """Lower case wins, as in curl."""
    return (environment.get(name.lower()) or environment.get(name, "")).strip()


def _parsed(text: str, source: str) -> URL:
    text, example = text.strip(), "write it like http://user:password@proxy.example:3128"
    try:
        url = parse_url(text)
        # A password with a bare / or # ends the host early, and would then be printed as one.
        valid = has_host(url) and url.raw_path_qs == "/" and not url.fragment and url.explicit_port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ValueError(f"{source} is not a proxy's URL: {example}, with special characters percent-encoded")
    if url.scheme not in ("http", "https"):
        raise ValueError(f"{source} must name an http:// or https:// proxy: {example}")
    return url


def _is_exempt(upstream: URL, environment: Mapping[str, str]) -> bool:
    port = upstream.port or (443 if upstream.scheme == "https" else 80)
    entries = _variable(environment, "NO_PROXY").lower().replace(",", " ").split()
    return any(_covers(entry, upstream.host or "", port) for entry in entries)


def _covers(entry: str, host: str, port: int) -> bool:
    """An entry is `*`, a domain with its subdomains, an address or a network; a port narrows it."""
    if entry.count(":") == 1 or "]:" in entry:
        entry, _, wanted = entry.rpartition(":")
        if wanted != str(port):
            return False
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return entry == "*" or f".{host}".endswith("." + entry.lstrip("*."))
