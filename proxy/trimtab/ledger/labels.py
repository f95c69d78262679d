"""Whose request it is, which conversation it belongs to, and which side of a rollout that is on.

These labels serve the ledger and the rollout alone. Notes and journals keep their own scope.
"""

import re
import secrets
import time
from collections.abc import Mapping, Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from trimtab.conversation.model import Message, Role, digest_of
from trimtab.recognise import gateways
from trimtab.recognise.origin import agent_of, project_of

MAX_LABEL_CHARS = 128

# The first that is present counts. A sub-agent belongs to the session that started it.
_CONVERSATION_HEADERS = (
    b"x-trimtab-conversation",
    b"x-parent-session-id",  # a sub-agent of opencode
    b"x-claude-code-session-id",
    b"x-session-id",  # opencode, and gateways
    b"session-id",  # Codex
    b"session_id",  # older releases of Codex
    gateways.SESSION_HEADER,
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
    agent: str = ""
    project: str = ""


def new_request_id() -> str:
    """It starts with the time, so that the store appends ids to its index."""
    return f"{time.time_ns() // 1_000_000:011x}{secrets.token_hex(6)}"


def labels_of(headers: Mapping[bytes, bytes], user: str, messages: Sequence[Message] = ()) -> Labels:
    """With no header to name it, a conversation is the requests of one user that open alike."""
    opening = _opening(messages)
    user, thread = user_label(_person(headers, user)), _thread(opening)
    conversation = next(filter(None, (headers.get(name, b"").strip() for name in _CONVERSATION_HEADERS)), b"")
    named = label(conversation.decode("utf-8", "backslashreplace"))
    texts = [(message.text, message.role is Role.SYSTEM) for message in opening]
    agent = agent_of(headers, next((text for text, is_system in texts if is_system), ""))
    return Labels(
        user, named or (thread and digest_of(user, thread).hex()[:16]), thread, agent, label(project_of(texts))
    )


def _person(headers: Mapping[bytes, bytes], named: str) -> str:
    """A gateway knows who owns its key, which says more than the id of their machine."""
    named = named or gateways.end_user_of(headers)
    return named if named and not _DEVICE.match(named) else gateways.key_owner_of(headers) or named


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


def _opening(messages: Sequence[Message]) -> Sequence[Message]:
    """All before the model's first answer to the user."""
    asked = False
    for place, message in enumerate(messages):
        if message.calls or (asked and message.role is Role.ASSISTANT and message.text != _CANNED_ANSWER):
            return messages[: place or 1]
        asked = asked or message.role is Role.USER
    return messages


def _thread(opening: Sequence[Message]) -> str:
    """A hash of what the user said. System text is left out: it may hold a clock."""
    said = [message.digest for message in opening if message.role is Role.USER]
    if not said and opening:
        said = [digest_of(_NUMBER.sub("0", opening[0].text))]
    return digest_of(*said).hex()[:12] if said else ""
