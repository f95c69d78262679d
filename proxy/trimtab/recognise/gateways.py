"""Whom a gateway in front of us says that a request is from."""

from collections.abc import Mapping

# LiteLLM sends its client's own under `forward_client_headers_to_llm_api`, and the `user_api_key` ones if
# `add_user_information_to_llm_headers` is on as well. The first that is present counts.
_END_USER_HEADERS = (b"x-litellm-user_api_key_end_user_id", b"x-litellm-end-user-id", b"x-litellm-customer-id")
_KEY_OWNER_HEADERS = (
    b"x-litellm-user_api_key_user_email",
    b"x-litellm-user_api_key_user_id",
    b"x-litellm-user_api_key_alias",
)
_NOBODY = (b"", b"default_user_id")  # the second owns LiteLLM's master key

SESSION_HEADER = b"x-litellm-session-id"


def end_user_of(headers: Mapping[bytes, bytes]) -> str:
    """The person whom the gateway's client serves."""
    return _first(headers, _END_USER_HEADERS)


def key_owner_of(headers: Mapping[bytes, bytes]) -> str:
    """The owner of the gateway's own key, or else that key's name."""
    return _first(headers, _KEY_OWNER_HEADERS)


def _first(headers: Mapping[bytes, bytes], names: tuple[bytes, ...]) -> str:
    values = (headers.get(name, b"").strip() for name in names)
    return next((value for value in values if value not in _NOBODY), b"").decode("utf-8", "backslashreplace")
