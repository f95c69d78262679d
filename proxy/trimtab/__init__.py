"""A streaming proxy that lowers an agent's model bill and guards the context window."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trimtab.server.in_process import Proxy

__all__ = ["__version__", "proxy"]
__version__ = "0.1.0"


def proxy(upstream: str, policies: str | os.PathLike[str] | None = None, store: str | None = None) -> "Proxy":
    """Runs the server of `trimtab serve` inside this program, on a free loopback port.

        with trimtab.proxy(upstream="https://api.openai.com") as proxy:  # or `async with`
            client = OpenAI(base_url=f"{proxy.url}/v1")

    `policies` is a folder of `<team>.yaml` files, and `store` a `sqlite:///` or `redis://` URL. They default to
    TRIMTAB_POLICIES and TRIMTAB_STORE, as for the commands, and else to the `balanced` preset and the user's own store.

    Entering raises ValueError for a bad URL, policy or store. Leaving writes the ledger, and ends every thread and
    connection. The log goes to the logger `trimtab`.
    """
    # Imported here, so that `import trimtab` stays quick.
    from trimtab.server.config import Config
    from trimtab.server.in_process import Proxy

    folder = os.fspath(policies) if policies else os.environ.get("TRIMTAB_POLICIES")
    return Proxy(Config(upstream=upstream, policies=folder, store=store or os.environ.get("TRIMTAB_STORE") or None))
