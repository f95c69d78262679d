"""What a client is told when its request cannot be served."""

import asyncio

from trimtab.dialects.base import ProxyError
from trimtab.server.runtime import Runtime
from trimtab.telemetry.logs import log_failure
from trimtab.upstream.client import UpstreamError


def error_for(runtime: Runtime, failure: BaseException) -> ProxyError:
    """A fault of our own is logged and counted here. Its text may hold a prompt, so nobody is shown it."""
    match failure:
        case ProxyError():
            return failure
        case UpstreamError(timed_out=True):
            return ProxyError(504, "upstream_timeout", f"trimtab: {failure.message}.")
        case UpstreamError():
            return ProxyError(502, "upstream_unavailable", f"trimtab: {failure.message}.")
        case asyncio.CancelledError():  # only the end of the drain cancels a request
            return ProxyError(503, "shutting_down", "trimtab stopped before the reply was complete. Send it again.")
    log_failure("request", failure)
    runtime.failed_open("request")
    return ProxyError(502, "proxy_error", "trimtab could not serve this request. Its log says where.")
