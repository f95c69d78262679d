"""How one proxy is set up."""

import ipaddress
from pathlib import Path

from msgspec import Struct

from trimtab.conversation.memos import DEFAULT_MIB


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Config(Struct, frozen=True, kw_only=True):
    upstream: str
    upstream_proxy: str | None = None  # a URL, or `env`
    host: str = "127.0.0.1"
    policies: str | None = None
    store: str | None = None
    serving: bool = False  # started by `trimtab serve`, whose bounds on the ledger no other proxy narrows
    read_timeout: float = 3600
    upload_timeout: float = 30
    # The next four are for each worker.
    max_inflight_mib: int = 256
    cache_mib: int = DEFAULT_MIB
    max_heavy: int = 1
    queue_seconds: float = 45
    admin_key: str = ""
    sign: str = ""  # `aws`: sign every request with our own credentials
    signs_again: bool = False  # sign those that came signed, for a client whose credentials are ours too
    allow_hosts: tuple[str, ...] = ()
    allow_origins: tuple[str, ...] = ()
    forced_keys: tuple[tuple[str, str], ...] = ()  # top-level policy keys that beat every file
    metrics_dir: str | None = None  # shared by the workers, if there are several

    @property
    def is_loopback(self) -> bool:
        """Whether only this machine's programs can connect."""
        return is_loopback(self.host)

    @property
    def policy_folder(self) -> Path | None:
        return Path(self.policies) if self.policies else None
