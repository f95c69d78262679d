import pytest

from trimtab.ledger.labels import labels_of

CLAUDE_CODE = '{"device_id":"0123456789abcdef","session_id":"s"}'
OWNER = {"user_api_key_user_id": "u-17", "user_api_key_alias": "ci"}


@pytest.mark.parametrize(
    ("headers", "named", "user"),
    [
        (OWNER | {"user_api_key_user_email": "ann@example.com"}, "", "ann@example.com"),
        (OWNER, "", "u-17"),
        (OWNER | {"user_api_key_user_id": "default_user_id"}, "", "ci"),
        (OWNER | {"user_api_key_end_user_id": "customer-9"}, "", "customer-9"),
        ({"end-user-id": "customer-9"}, "", "customer-9"),
        (OWNER, "bob", "bob"),
        (OWNER, CLAUDE_CODE, "u-17"),
        (OWNER | {"user_api_key_end_user_id": CLAUDE_CODE}, "", "u-17"),
        ({}, CLAUDE_CODE, "claude-code-0123456789ab"),
        ({}, "", ""),
    ],
)
def test_the_user_behind_litellm(headers, named, user):
    sent = {f"x-litellm-{name}".encode(): value.encode() for name, value in headers.items()}
    assert labels_of(sent, named).user == user


def test_litellms_session_is_the_conversation():
    assert labels_of({b"x-litellm-session-id": b"s-1"}, "").conversation == "s-1"
