"""The servers that agents use unless they are told otherwise."""

import re

from trimtab.errors import UserError

ANTHROPIC = "https://api.anthropic.com"
CHATGPT = "https://chatgpt.com/backend-api/codex"
CODE_ASSIST = "https://cloudcode-pa.googleapis.com"
DASHSCOPE = "https://dashscope.aliyuncs.com/compatible-mode/v1"
GEMINI = "https://generativelanguage.googleapis.com"
OLLAMA = "http://127.0.0.1:11434"
OPENAI = "https://api.openai.com/v1"


def vertex(location: str) -> str:
    if location == "global":
        return "https://aiplatform.googleapis.com"
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return f"https://{host_label(location)}-aiplatform.googleapis.com"


def host_label(name: str) -> str:
    """A region or a resource, which goes into a host's name: with a `/` or a `.` in it, a key would go elsewhere."""
    if not re.fullmatch(r"[A-Za-z0-9-]+", name):
        raise UserError(f"cannot find the agent's upstream, because {name!r} is not the name of a region or a resource")
    return name
