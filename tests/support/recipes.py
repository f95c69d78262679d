"""The snippets of docs/clients.md, pointed at a test's own server."""

import importlib.util
import os
import re
import shlex
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs/clients.md"
ADDRESS, MODEL = "http://localhost:11435", "qwen3"
# No client may report home, or fetch a price list or a vocabulary.
OFFLINE = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",  # otherwise it loads any .env that it finds
    "NO_PROXY": "127.0.0.1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "no_proxy": "127.0.0.1",
}
_CLIENT_SETTINGS = ("ANTHROPIC_", "LANGCHAIN_", "LANGSMITH_", "LITELLM_", "LOGFIRE_", "MSWEA_", "OLLAMA_", "OPENAI_")
_MODULES = {"openai-agents": "agents", "pydantic-ai": "pydantic_ai", "mini-swe-agent": "minisweagent"}


def recipes():
    """The code blocks of the page's part on libraries, as `(language, code)`, by client."""
    libraries = PAGE.read_text().partition("\n## Libraries\n")[2].partition("\n## ")[0]
    sections = (section.partition("\n") for section in libraries.split("\n### ")[1:])
    blocks = {title: re.findall(r"^```(\w+)\n(.*?)^```", text, re.M | re.S) for title, _, text in sections}
    return {title: found for title, found in blocks.items() if any(ADDRESS in code for _, code in found)}


def require(client):
    """Skips the test if the client is not installed, or fails it under TRIMTAB_REQUIRE_REAL=1."""
    if not importlib.util.find_spec(_MODULES.get(client, client.lower().replace("-", "_"))):
        stop = pytest.fail if os.environ.get("TRIMTAB_REQUIRE_REAL") == "1" else pytest.skip
        stop(f"{client} is not installed: run `make clients`")


def follow(client, url, model, monkeypatch):
    """Applies a recipe's `export` lines and runs its Python. Returns its names, with a shell line as `command`."""
    require(client)
    for name in [name for name in os.environ if name.startswith(_CLIENT_SETTINGS)]:
        monkeypatch.delenv(name)
    # LiteLLM asks this address about a model, whatever its `api_base`.
    for name, value in (OFFLINE | {"OLLAMA_API_BASE": url}).items():
        monkeypatch.setenv(name, value)
    names = {}
    for language, written in recipes()[client]:
        code = written.replace(ADDRESS, url).replace(MODEL, model)
        if language == "python":
            exec(compile(code, f"{PAGE.name}#{client}", "exec"), names)
            continue
        for words in map(shlex.split, code.splitlines()):
            if words[0] == "export":
                for assignment in words[1:]:
                    monkeypatch.setenv(*assignment.split("=", 1))
            else:
                names["command"] = words
    return names
