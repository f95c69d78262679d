"""Reads the URL of one Redis, of a service behind Sentinel, or of a Redis Cluster."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from redis.asyncio.connection import parse_url

from trimtab.store.base import StoreError

Node = tuple[str, int]

_HOSTS = "[user:password@]host[:port][,host[:port]...]"
_FORMS = {
    "": "a Redis URL is redis://[user:password@]host[:port][/database][?options]",
    "sentinel": f"a Sentinel URL is redis+sentinel://{_HOSTS}/SERVICE[/database][?options]",
    "cluster": f"a Redis Cluster URL is redis+cluster://{_HOSTS}[?options]",
}


class RedisUrl(NamedTuple):
    address: str  # safe to print
    topology: str  # "", "sentinel" or "cluster"
    tls: bool
    nodes: list[Node]
    service: str
    options: dict[str, Any]  # for the client library, with the login and the database

    def __repr__(self) -> str:
        return self.address


def read_url(url: str) -> RedisUrl:
    scheme = url.partition("://")[0]
    protocol, _, topology = scheme.partition("+")
    with _refusing(topology, "has a bracket or another character out of place"):
        parts = urlsplit(url)
    # A "/", "?" or "#" in a password moves the rest of it, and the "@", out of the URL's authority.
    if url.count("@") != parts.netloc.count("@"):
        raise malformed(topology, "has a password that is not percent-encoded")
    login, at, hosts = parts.netloc.rpartition("@")
    with _refusing(topology, "has a host or a port that cannot be read"):
        nodes = [_node(host, 26379 if topology == "sentinel" else 6379) for host in hosts.split(",")]
    service, database = "", parts.path.strip("/")
    if topology == "sentinel":
        service, _, database = database.partition("/")
    with _refusing(topology, "has a database that is no number"):
        options: dict[str, Any] = {"db": int(database or 0)}
    with _refusing(topology, "has an option whose value cannot be read"):
        options |= parse_url(f"redis://{login}{at}?{parts.query}")
    is_wrong, cause = {
        "": (len(nodes) > 1, "has several hosts, which takes redis+sentinel:// or redis+cluster://"),
        "sentinel": (not service, "names no SERVICE, which is the primary's name in `sentinel monitor`"),
        "cluster": (options["db"], "names a database, and a cluster has none"),
    }[topology]
    if is_wrong:
        raise malformed(topology, cause)
    for name in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"):
        if name in options and not os.access(options[name], os.R_OK):
            raise StoreError(f"the file that {name} names in the store's URL cannot be read")
    hosts = ",".join(f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in nodes)
    path = {"": f"/{options['db']}", "sentinel": f"/{service}/{options['db']}", "cluster": ""}[topology]
    return RedisUrl(f"{scheme}://{hosts}{path}", topology, protocol == "rediss", nodes, unquote(service), options)


def malformed(topology: str, cause: str) -> StoreError:
    """The URL is never quoted back: a mistyped one may still hold a password."""
    return StoreError(f"the store's URL {cause}: {_FORMS[topology]}")


@contextmanager
def _refusing(topology: str, cause: str) -> Iterator[None]:
    try:
        yield
    except ValueError:
        raise malformed(topology, cause) from None


def _node(host: str, usual_port: int) -> Node:
    parts = urlsplit(f"//{host}")
    if not parts.hostname:
        raise ValueError
    return parts.hostname, parts.port or usual_port
