"""Our own errors, in the shape that each family of clients recognises."""

from trimtab.dialects.base import Headers, ProxyError
from trimtab.dialects.codec import Json

OVERFLOW_CODE = "context_length_exceeded"
_TYPES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error", 429: "rate_limit_error"}
_GOOGLE_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    429: "RESOURCE_EXHAUSTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
_AWS_TYPES = {
    403: b"AccessDeniedException",
    404: b"ResourceNotFoundException",
    429: b"ThrottlingException",
    503: b"ServiceUnavailableException",
}


def openai_error(error: ProxyError, prompt_key: str) -> Json:
    kind = "server_error" if error.status >= 500 else _TYPES.get(error.status, "invalid_request_error")
    param = prompt_key if error.code == OVERFLOW_CODE else None
    return {"error": {"message": error.message, "type": kind, "param": param, "code": error.code}}


def ollama_error(error: ProxyError) -> Json:
    return {"error": error.message}


def anthropic_error(error: ProxyError) -> Json:
    types = _TYPES | {413: "request_too_large"}
    kind = "api_error" if error.status >= 500 else types.get(error.status, "invalid_request_error")
    # These clients start their own compaction on this phrase.
    message = f"{error.message} (prompt is too long)" if error.code == OVERFLOW_CODE else error.message
    return {"type": "error", "error": {"type": kind, "message": message, "code": error.code}}


def google_error(error: ProxyError) -> Json:
    status = _GOOGLE_STATUSES.get(error.status, "INTERNAL" if error.status >= 500 else "INVALID_ARGUMENT")
    # Gateways know an overflow by this phrase.
    phrase = " (the input token count exceeds the maximum number of tokens allowed)" * (error.code == OVERFLOW_CODE)
    cause = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": error.code.upper(), "domain": "trimtab"}
    return {"error": {"code": error.status, "message": error.message + phrase, "status": status, "details": [cause]}}


def aws_error(error: ProxyError) -> Json:
    # Agents start their own compaction on one phrase or the other.
    phrase = " (Input is too long for requested model: prompt is too long)" * (error.code == OVERFLOW_CODE)
    return {"message": error.message + phrase}


def aws_error_headers(error: ProxyError) -> Headers:
    """AWS's SDKs take the exception's class from this header."""
    usual = b"InternalServerException" if error.status >= 500 else b"ValidationException"
    return ((b"x-amzn-errortype", _AWS_TYPES.get(403 if error.status == 401 else error.status, usual)),)
