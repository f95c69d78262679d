"""Codex, checked with 0.177.3."""

import json
import tomllib
from pathlib import Path

from trimtab.launch.command import Command
from trimtab.launch.hosts import CHATGPT, OPENAI
from trimtab.launch.settings import (
    Settings,
    merged,
    read_json,
    read_toml,
    section,
)

_LOCAL_PORTS = {"ollama": 11434, "lmstudio": 1234}


def point(command: Command) -> None:
    """The provider stays the same one, since its login, headers and saved sessions go by its name."""
    home = Path(command.env.get("CODEX_HOME") or command.home / ".codex")
    files = [Path("/etc/codex/config.toml"), *([] if command.has("--ignore-user-config") else [home / "config.toml"])]
    files += [home / f"{name}.config.toml" for name in command.values("-p", "--profile")]
    config = merged([*map(read_toml, files), *map(_override, command.values("-c", "--config"))])
    name = str(config.get("model_provider", "openai"))
    if command.has("--oss"):
        name = str([config.get("oss_provider", "ollama"), *command.values("--local-provider")][-1])
    if name in _LOCAL_PORTS:
        local = f"http://localhost:{command.env.get('CODEX_OSS_PORT') or _LOCAL_PORTS[name]}/v1"
        command.env["CODEX_OSS_BASE_URL"] = command.redirect(command.env.get("CODEX_OSS_BASE_URL") or local)
        return
    provider, key = section(config, "model_providers", name), f"model_providers.{name}.base_url"
    if name == "openai":
        provider, key = {"base_url": config.get("openai_base_url"), "requires_openai_auth": True}, "openai_base_url"
    if not provider:
        command.bypasses.append(f"Codex's provider {name} has no base_url that trimtab can replace.")
        return
    url = provider.get("base_url")
    if not url:
        url = CHATGPT if provider.get("requires_openai_auth") and _has_chatgpt_login(command, home, config) else OPENAI
    command.add("-c", f"{key}={json.dumps(command.redirect(str(url)))}", "--config")


def _override(text: str) -> Settings:
    """`a.b=value`, where a value that is not TOML is a string."""
    path, _, spelled = text.partition("=")
    try:
        value = tomllib.loads(f"value = {spelled}")["value"]
    except ValueError:
        value = spelled.strip()
    for key in reversed(path.strip().split(".")):
        value = {key: value}
    return dict(value)


def _has_chatgpt_login(command: Command, home: Path, config: Settings) -> bool:
    if command.env.get("CODEX_API_KEY") and command.has("exec", "e"):
        return False
    if config.get("cli_auth_credentials_store", "file") != "file":
        answer = command.ask("login", "status")
        return "ChatGPT" in answer.stdout + answer.stderr
    login = read_json(home / "auth.json")
    return bool(login.get("auth_mode", "apikey" if login.get("OPENAI_API_KEY") else "chatgpt") != "apikey")
