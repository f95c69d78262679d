"""Real Redis servers that work together: a primary with replicas behind Sentinel, and a cluster."""

import time
from contextlib import ExitStack
from tempfile import mkdtemp

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from tests.support.redis_server import RedisServer, reserved_port

PASSWORD = "hunter2"
SERVICE = "trimtab"
REPLICATION = ("--masterauth", PASSWORD, "--repl-diskless-sync-delay", "0")


def until(condition, what):
    give_up = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up, f"waited in vain until {what}"
        time.sleep(0.02)


class _Group(ExitStack):
    """Use as a context manager. `tls` is the folder that `certificates` filled."""

    def __init__(self, folder, *, replicas=0, tls=None):
        super().__init__()
        self._folder, self._replicas, self._tls = folder, replicas, tls

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    def wait_for_replicas(self, primary):
        def is_sent():
            info = primary.command("INFO", "replication")
            return info.get("slave0", {}).get("offset", -1) >= written

        written = primary.command("INFO", "replication")["master_repl_offset"]
        until(is_sent, "a replica has all that was written")

    def _server(self, *options, password=PASSWORD, **more):
        return self.enter_context(
            RedisServer(mkdtemp(dir=self._folder), *options, password=password, tls=self._tls, **more)
        )

    def _url(self, topology, servers, path=""):
        hosts = ",".join(f"127.0.0.1:{server.port}" for server in servers)
        url = f"redis{'s' if self._tls else ''}+{topology}://:{PASSWORD}@{hosts}{path}"
        return f"{url}?ssl_ca_certs={self._tls}/ca.pem" if self._tls else url


class Sentinels(_Group):
    def __init__(self, folder, *, sentinels=1, sentinel_password=PASSWORD, **options):
        super().__init__(folder, **options)
        self._count, self._sentinel_password = sentinels, sentinel_password

    def _start(self):
        first = self._server(*REPLICATION)
        following = ("--replicaof", "127.0.0.1", str(first.port))
        self.servers = [first, *(self._server(*REPLICATION, *following) for _ in range(self._replicas))]
        until(lambda: all(map(_is_in_step, self.servers[1:])), "the replicas are in step")
        count = self._count
        watching = (
            f"sentinel monitor {SERVICE} 127.0.0.1 {first.port} {count // 2 + 1}\n"
            f"sentinel auth-pass {SERVICE} {PASSWORD}\n"
            f"sentinel down-after-milliseconds {SERVICE} {1000 if self._replicas else 600_000}\n"
            f"sentinel failover-timeout {SERVICE} 3000\n"
        )
        self.sentinels = [self._server(sentinel=watching, password=self._sentinel_password) for _ in range(count)]
        self.url = self._url("sentinel", self.sentinels, f"/{SERVICE}")

        def knows_all(sentinel):
            known = sentinel.command("INFO", "sentinel")["master0"]
            replicas = [
                dict(zip(flat[::2], flat[1::2], strict=True))
                for flat in sentinel.command("SENTINEL", "REPLICAS", SERVICE)
            ]
            promotable = [one for one in replicas if (one[b"flags"], one[b"master-link-status"]) == (b"slave", b"ok")]
            return (known["sentinels"], len(promotable)) == (count, self._replicas)

        until(lambda: all(map(knows_all, self.sentinels)), "the sentinels know each other")

    @property
    def primaries(self):
        return [server for server in self.servers if _is_primary(server)]

    def primary_of(self, key):
        return self.primaries[0]


class Cluster(_Group):
    """Three primaries, each with `replicas`."""

    def _start(self):
        buses = [self.enter_context(reserved_port()).getsockname()[1] for _ in range(3 * (1 + self._replicas))]
        options = (*REPLICATION, "--cluster-enabled", "yes", "--tls-cluster", "yes" if self._tls else "no")
        options += ("--cluster-node-timeout", "1000" if self._replicas else "600000")
        self.servers = [self._server(*options, "--cluster-port", str(bus)) for bus in buses]
        for number, server in enumerate(self.servers[:3]):
            first, end = (REDIS_CLUSTER_HASH_SLOTS * part // 3 for part in (number, number + 1))
            server.command("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
            server.command("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        for number, server in enumerate(self.servers):
            for other, bus in zip(self.servers[:number], buses, strict=False):
                server.command("CLUSTER", "MEET", "127.0.0.1", other.port, bus)
        until(lambda: all(b"cluster_state:ok" in one.command("CLUSTER", "INFO") for one in self.servers), "it forms")
        for number, replica in enumerate(self.servers[3:]):
            replica.command("CLUSTER", "REPLICATE", self.servers[number % 3].command("CLUSTER", "MYID"))

        def knows_replicas(server):
            return server.command("CLUSTER", "NODES").count(b"slave") == 3 * self._replicas

        until(lambda: all(map(_is_in_step, self.servers[3:])), "the replicas are in step")
        until(lambda: all(map(knows_replicas, self.servers)), "every node knows the replicas")
        self.url = self._url("cluster", self.servers[:3])

    @property
    def primaries(self):
        return [server for server in self.servers if _is_primary(server)]

    def primary_of(self, key):
        slot, slots = key_slot(key.encode()), self.primaries[0].command("CLUSTER", "SLOTS")
        port = next(primary[1] for first, last, primary, *_ in slots if first <= slot <= last)
        return next(server for server in self.servers if server.port == port)


def _is_primary(server):
    return server.is_running and server.command("INFO", "replication")["role"] == "master"


def _is_in_step(replica):
    return replica.command("INFO", "replication").get("master_link_status") == "up"
