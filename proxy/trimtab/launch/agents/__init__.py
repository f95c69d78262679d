"""Where each agent keeps its base URL, and how to override it for one run without touching its files."""

from collections.abc import Callable
from pathlib import PurePath

from trimtab.launch.agents import claude, codex, gemini, opencode, other, qwen
from trimtab.launch.command import Command

AGENTS: dict[str, Callable[[Command], None]] = {
    "claude": claude.point,
    "codex": codex.point,
    "gemini": gemini.point,
    "opencode": opencode.point,
    "qwen": qwen.point,
}


def point_at_proxy(command: Command) -> None:
    AGENTS.get(PurePath(command.words[0]).stem.lower(), other.point)(command)
    # A company's proxy cannot reach this machine's loopback.
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in command.env):
        listed = command.env.get("no_proxy") or command.env.get("NO_PROXY")
        if listed != "*":
            command.env |= dict.fromkeys(("no_proxy", "NO_PROXY"), f"{listed},127.0.0.1" if listed else "127.0.0.1")
