"""How uvicorn and the interpreter are set up to serve the app."""

import gc
import sys
from typing import Any

from trimtab.conversation.tokens import vocabulary
from trimtab.server.protocol import Protocol

# A thread that counts a huge history hands the interpreter back this often, so that small requests barely wait.
_SWITCH_SECONDS = 0.0002
# A full collection walks every cached message while all streams wait. By default, one huge history sets off ten.
_COLLECT_AFTER = (2000, 10, 100)

SERVER_OPTIONS: dict[str, Any] = {
    "http": Protocol,
    "ws": "none",
    "log_config": None,
    "proxy_headers": False,
    # The upstream's own Server and Date pass through.
    "server_header": False,
    "date_header": False,
    "timeout_keep_alive": 75,
}


def tune_interpreter() -> None:
    vocabulary()
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()
    gc.set_threshold(*_COLLECT_AFTER)
