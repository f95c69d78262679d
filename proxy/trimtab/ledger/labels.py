"""Whose request it is, which conversation it belongs to, and which side of a rollout that is on.

These labels serve the ledger and the rollout alone. Notes and pins keep their own scope.
"""

import re
import secrets
import time
from collections.abc import Mapping, Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from trimtab.conversation.model import Message, Role, digest_of

MAX_LABEL_CHARS = 128

# The first that is present counts. A sub-agent belongs to the session that started it.
_CONVERSATION_HEADERS = (
    b"x-trimtab-conversation",
    b"x-parent-session-id",  # a sub-agent of opencode
    b"x-claude-code-session-id",
    b"x-session-id",  # opencode, and gateways
    b"session-id",  # Codex
    b"session_id",  # older releases of Codex
)
# Claude Code's `user_id` holds its session too, and would make each session a new user.
_DEVICE = re.compile(r'(?:\{"device_id": ?"|user_(?=[0-9a-f]{64}_account_))([0-9a-f]{12})')
# Qwen Code and Gemini CLI answer their own preamble with this, and only then send the task.
_CANNED_ANSWER = "Got it. Thanks for the context!"
_NUMBER = re.compile(r"\d+")


class Labels(NamedTuple):
    user: str = ""
    conversation: str = ""
    thread: str = ""  # tells a conversation's sub-agents and title calls apart


def new_request_id() -> str:
    """It starts with the time, so that the store appends ids to its index."""
    return f"{time.time_ns() // 1_000_000:011x}{secrets.token_hex(6)}"


def labels_of(headers: Mapping[bytes, bytes], user: str, messages: Sequence[Message] = ()) -> Labels:
    """With no header to name it, a conversation is the requests of one user that open alike."""
    user, thread = user_label(user), _opening(messages)
    for name in _CONVERSATION_HEADERS:
        if named := headers.get(name, b"").strip():
            return Labels(user, label(named.decode("utf-8", "backslashreplace")), thread)
    return Labels(user, thread and digest_of(user, thread).hex()[:16], thread)


def user_label(user: str) -> str:
    return f"claude-code-{device[1]}" if user and (device := _DEVICE.match(user)) else label(user)


def label(text: str) -> str:
    """Short, and safe for any store. Texts that differ give labels that differ."""
    if len(text) <= MAX_LABEL_CHARS and text.isprintable():
        return text
    shown = "".join(char if char.isprintable() else "?" for char in text[: MAX_LABEL_CHARS - 17])
    return f"{shown}~{digest_of(text).hex()[:16]}"


@lru_cache(maxsize=1024)
def rollout_place(team: str, conversation: str) -> float:
    """From 0 to under 1. A conversation is enforced while `rollout` is above its place, so raising that drops none."""
    return int.from_bytes(blake2b(digest_of(team, conversation), digest_size=6).digest()) / 2**48


def _opening(messages: Sequence[Message]) -> str:
    """A hash of what the user said before the model first answered. System text is left out: it may hold a clock."""
    said: list[bytes] = []
    for message in messages:
        if message.role is Role.USER:
            said.append(message.digest)
        elif message.calls or (said and message.role is Role.ASSISTANT and message.text != _CANNED_ANSWER):
            break
    if not said and messages:
        said = [digest_of(_NUMBER.sub("0", messages[0].text))]
    return digest_of(*said).hex()[:12] if said else ""
