"""Which agent sent a request, and in which project it works, where the request reveals them."""

import re
from collections.abc import Iterable, Mapping

# How the User-Agent starts, in lower case.
_USER_AGENTS = {
    "claude-cli": "Claude Code",
    "claude-code": "Claude Code",
    "codex": "Codex",
    "opencode": "opencode",
    "qwencode": "Qwen Code",
    "geminicli": "Gemini CLI",
}
# These name an SDK, an HTTP library or a gateway, and say nothing of the agent behind it.
_LIBRARIES = (
    *("openai", "asyncopenai", "azureopenai", "asyncazureopenai", "anthropic", "asyncanthropic", "ollama", "litellm"),
    *("ai-sdk", "aws-sdk", "boto", "google-", "python", "aiohttp", "httpx", "curl", "wget", "node", "undici", "axios"),
    *("bun", "deno", "go-http-client", "okhttp", "java", "apache-httpclient", "reqwest", "mozilla"),
)
# A gateway replaces the User-Agent, but may pass these headers on, and always passes the system prompt.
_OWN_HEADERS = {
    b"x-claude-code-session-id": "Claude Code",
    b"x-codex-turn-metadata": "Codex",
    b"x-opencode-session-id": "opencode",
}
_SYSTEM_OPENINGS = {
    "x-anthropic-billing-header: cc_": "Claude Code",
    "You are Claude Code": "Claude Code",
    "You are Codex": "Codex",
    "You are opencode": "opencode",
    "You are Qwen Code": "Qwen Code",
}
_PRODUCT = re.compile(r"[A-Za-z][\w.-]{0,39}(?=[/ ]|$)")

# What comes before the path of the working folder, and what ends it.
_FOLDER_IN_SYSTEM_TEXT = {"orking directory: ": "\n", "orking Directory: ": "\n"}  # Claude Code, opencode, pi, Cline
_FOLDER_IN_ANY_TEXT = {"<cwd>": "</cwd>", "I'm currently working in the directory: ": "\n"}  # Codex; Qwen Code
_ABSOLUTE_PATH = re.compile(r"(?:~?/|[A-Za-z]:[\\/]|\\\\)[^\n]*")
_LONGEST_PATH = 1024


def agent_of(headers: Mapping[bytes, bytes], system_text: str) -> str:
    """With no version, so that an upgrade does not split an agent's totals."""
    user_agent = headers.get(b"user-agent", b"")[:100].decode("latin-1")
    lowered = user_agent.lower()
    for known in (
        (name for start, name in _USER_AGENTS.items() if lowered.startswith(start)),
        (name for header, name in _OWN_HEADERS.items() if header in headers),
        (name for opening, name in _SYSTEM_OPENINGS.items() if system_text.startswith(opening)),
    ):
        if name := next(known, ""):
            return name
    product = None if lowered.startswith(_LIBRARIES) else _PRODUCT.match(user_agent)
    return product[0] if product else ""


def project_of(opening: Iterable[tuple[str, bool]]) -> str:
    """The name of the working folder, without its path. Each text comes with whether it is system text."""
    for text, is_system in opening:
        for before, after in (_FOLDER_IN_ANY_TEXT | (_FOLDER_IN_SYSTEM_TEXT if is_system else {})).items():
            place = -1
            while (place := text.find(before, place + 1)) >= 0:
                start = place + len(before)
                path = text[start : start + _LONGEST_PATH].partition(after)[0]
                if _ABSOLUTE_PATH.fullmatch(path):
                    return re.split(r"[\\/]", path.rstrip().rstrip("\\/"))[-1]
    return ""
