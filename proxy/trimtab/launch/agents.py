"""Where each agent keeps its base URL, and how to override it for one run without touching its files.

Checked with Claude Code 2.1.358, Codex 0.177.3, opencode 1.19.5 and Qwen Code 0.15.10.
"""

import json
import re
import subprocess
import sys
import tomllib
from collections.abc import Callable
from pathlib import Path, PurePath
from string import Template

from trimtab.launch.command import (
    Command,
    LaunchError,
    Settings,
    merged,
    parse_json,
    read_dotenv,
    read_json,
    read_toml,
    section,
)

ANTHROPIC = "https://api.anthropic.com"
OPENAI = "https://api.openai.com/v1"
CHATGPT = "https://chatgpt.com/backend-api/codex"
OLLAMA = "http://127.0.0.1:11434"
DASHSCOPE = "https://dashscope.aliyuncs.com/compatible-mode/v1"

# Variables that name one server, its default, and whether clients append the version themselves.
USUAL_VARIABLES = (
    (("OPENAI_BASE_URL", "OPENAI_API_BASE"), OPENAI, False),
    (("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"), ANTHROPIC, True),
    (("OLLAMA_HOST", "OLLAMA_API_BASE"), OLLAMA, True),
)
_CLAUDE_CLOUDS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
_CODEX_LOCAL_PORTS = {"ollama": 11434, "lmstudio": 1234}
_QUESTION_SECONDS = 60


def point_at_proxy(command: Command) -> None:
    AGENTS.get(PurePath(command.words[0]).stem.lower(), _any_command)(command)
    # A company's proxy cannot reach this machine's loopback.
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in command.env):
        listed = command.env.get("no_proxy") or command.env.get("NO_PROXY")
        if listed != "*":
            command.env |= dict.fromkeys(("no_proxy", "NO_PROXY"), f"{listed},127.0.0.1" if listed else "127.0.0.1")


def _any_command(command: Command) -> None:
    dotenv = {} if command.upstream_given else read_dotenv(command.folder / ".env")
    for names, default, adds_version in USUAL_VARIABLES:
        found = next(filter(None, map(command.env.get, names)), None)
        if not found and (unsure := next((name for name in names if dotenv.get(name)), None)):
            raise LaunchError(
                f".env sets {unsure}, which the command may or may not read. Export it, or give --upstream"
            )
        for name in names:
            url = command.env.get(name) or found or default
            if default == OLLAMA and not re.search(r"://|:\d+/?$", url):
                url = f"{url.rstrip('/')}:11434"  # Ollama takes a bare host
            command.env[name] = command.redirect(url, adds_version=adds_version)
    listed = ", ".join(names[0] for names, _, _ in USUAL_VARIABLES)
    command.caveats.append(f"It must take its server from one of {listed}, and not from settings of its own.")


def _claude(command: Command) -> None:
    """An `env` entry of a settings file beats the environment, and `--settings` beats all files but the managed one."""
    variable, own_folder = "ANTHROPIC_BASE_URL", command.env.get("CLAUDE_CONFIG_DIR")
    state = read_json(Path(own_folder or command.home) / ".claude.json")
    files = {
        "user": Path(own_folder or command.home / ".claude") / "settings.json",
        "project": command.folder / ".claude/settings.json",
        "local": command.folder / ".claude/settings.local.json",
    }
    sources = [",".join(files), *command.values("--setting-sources")][-1]
    layers = {path: read_json(path) for name, path in files.items() if name in sources}
    trusted = command.has("-p", "--print") or any(
        section(state, "projects", folder.as_posix()).get("hasTrustDialogAccepted")
        for folder in (command.folder, *command.folder.parents)
    )
    for path, layer in layers.items():
        if path != files["user"] and variable in section(layer, "env") and not (trusted or command.upstream_given):
            raise LaunchError(
                f"{path} sets {variable}, and Claude Code does not trust this folder yet. Give --upstream"
            )
    given: Settings = {}
    for text in command.values("--settings")[-1:]:
        if not text.lstrip().startswith("{") and not (command.folder / text).exists():
            raise LaunchError(f"the settings file {text} does not exist")
        given = parse_json(text, "--settings") if text.lstrip().startswith("{") else read_json(command.folder / text)
    in_files = merged(section(layer, "env") for layer in (state, *layers.values(), given))
    env = command.env | in_files
    url = command.env[variable] = command.redirect(str(env.get(variable) or ANTHROPIC), adds_version=True)
    if variable in in_files:
        command.take("--settings")
        command.add("--settings", command.scratch_file("claude.json", merged([given, {"env": {variable: url}}])))
        if not command.has("-p", "--print"):  # it ends by printing a command with that file in it
            command.advice.append("the --settings file is gone now; go on with `trimtab run -- claude --continue`")
    for name in _CLAUDE_CLOUDS:
        if str(env.get(name, "")).lower() in ("1", "true", "yes", "on"):
            command.caveats.append(f"{name} is set, so Claude Code does not use {variable}.")
    managed = _system_folder("claude-code", "ClaudeCode") / "managed-settings.json"
    if variable in section(read_json(managed), "env"):
        command.caveats.append(f"{managed} sets {variable}, and nothing overrides that file.")


def _codex(command: Command) -> None:
    """The provider stays the same one, since its login, headers and saved sessions go by its name."""
    home = Path(command.env.get("CODEX_HOME") or command.home / ".codex")
    files = [Path("/etc/codex/config.toml"), *([] if command.has("--ignore-user-config") else [home / "config.toml"])]
    files += [home / f"{name}.config.toml" for name in command.values("-p", "--profile")]
    config = merged([*map(read_toml, files), *map(_codex_override, command.values("-c", "--config"))])
    name = str(config.get("model_provider", "openai"))
    if command.has("--oss"):
        name = str([config.get("oss_provider", "ollama"), *command.values("--local-provider")][-1])
    if name in _CODEX_LOCAL_PORTS:
        local = f"http://localhost:{command.env.get('CODEX_OSS_PORT') or _CODEX_LOCAL_PORTS[name]}/v1"
        command.env["CODEX_OSS_BASE_URL"] = command.redirect(command.env.get("CODEX_OSS_BASE_URL") or local)
        return
    provider, key = section(config, "model_providers", name), f"model_providers.{name}.base_url"
    if name == "openai":
        provider, key = {"base_url": config.get("openai_base_url"), "requires_openai_auth": True}, "openai_base_url"
    if not provider:
        command.caveats.append(f"Codex's provider {name} has no base_url that trimtab can replace.")
        return
    url = provider.get("base_url")
    if not url:
        url = CHATGPT if provider.get("requires_openai_auth") and _has_chatgpt_login(command, home, config) else OPENAI
    command.add("-c", f"{key}={json.dumps(command.redirect(str(url)))}", "--config")


def _codex_override(text: str) -> Settings:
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
        answer = _ask(command, "login", "status")
        return "ChatGPT" in answer.stdout + answer.stderr
    login = read_json(home / "auth.json")
    return bool(login.get("auth_mode", "apikey" if login.get("OPENAI_API_KEY") else "chatgpt") != "apikey")


def _opencode(command: Command) -> None:
    """It merges many files and some remote settings, so it is asked for the result."""
    variable, answer = "OPENCODE_CONFIG_CONTENT", _ask(command, "debug", "config")
    if answer.returncode:
        raise LaunchError("cannot find opencode's upstream, because `opencode debug config` fails")
    overrides = {
        name: {"options": {"baseURL": command.redirect(str(url))}}
        for name, provider in section(parse_json(answer.stdout, "`opencode debug config`"), "provider").items()
        if (url := section(provider, "options").get("baseURL"))
    }
    command.env[variable] = json.dumps(
        merged([parse_json(command.env.get(variable, ""), variable), {"provider": overrides}])
    )
    # An entry under `provider` would switch these two on for a user who has no key for them.
    for name, default in (("OPENAI_BASE_URL", OPENAI), ("ANTHROPIC_BASE_URL", f"{ANTHROPIC}/v1")):
        command.env[name] = command.redirect(command.env.get(name) or default)
    command.caveats.append("Providers other than openai and anthropic need `options.baseURL` in opencode.json.")


def _qwen(command: Command) -> None:
    """An entry of `modelProviders` beats the environment, and only the system's settings beat the user's."""
    variable, home = "QWEN_CODE_SYSTEM_SETTINGS_PATH", Path(command.env.get("QWEN_HOME") or command.home / ".qwen")
    system = Path(command.env.get(variable) or _system_folder("qwen-code", "QwenCode") / "settings.json")
    defaults = Path(command.env.get("QWEN_CODE_SYSTEM_DEFAULTS_PATH") or system.with_name("system-defaults.json"))
    settings = merged(
        map(read_json, (defaults, home / "settings.json", command.folder / ".qwen/settings.json", system))
    )
    folders = (command.folder, *command.folder.parents)
    dotenvs = [folder / name for folder in folders for name in (".qwen/.env", ".env")]
    dotenv = next(
        (read_dotenv(path) for path in (*dotenvs, home / ".env", command.home / ".env") if path.is_file()), {}
    )
    env, auth = merged([section(settings, "env"), dotenv, command.env]), section(settings, "security", "auth")
    flag = [None, *command.take("--openai-base-url", "--openaiBaseUrl")][-1]

    def redirect(url: object, kind: str) -> str:
        return command.redirect(Template(str(url)).safe_substitute(env), adds_version=kind == "anthropic")

    for kind, default in (("openai", DASHSCOPE), ("anthropic", ANTHROPIC)):
        name = f"{kind.upper()}_BASE_URL"
        command.env[name] = redirect(flag or env.get(name) or auth.get("baseUrl") or default, kind)
    if providers := section(settings, "modelProviders"):
        for kind, default in (("openai", OPENAI), ("anthropic", "")):
            for model in providers.get(kind) or []:
                if isinstance(model, dict) and (url := model.get("baseUrl") or default):
                    model["baseUrl"] = redirect(url, kind)
        command.env["QWEN_CODE_SYSTEM_DEFAULTS_PATH"] = str(defaults)
        command.env[variable] = command.scratch_file("qwen.json", read_json(system) | {"modelProviders": providers})
    if (kind := auth.get("selectedType", "openai")) not in ("openai", "anthropic"):
        command.caveats.append(f"Qwen Code's login is {kind}, which takes no base URL.")


def _system_folder(name: str, mac_name: str) -> Path:
    return Path("/Library/Application Support", mac_name) if sys.platform == "darwin" else Path("/etc", name)


def _ask(command: Command, *words: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            [command.words[0], *words],
            env=command.env,
            cwd=command.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_QUESTION_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise LaunchError(f"`{command.words[0]} {' '.join(words)}` did not answer") from None


AGENTS: dict[str, Callable[[Command], None]] = {
    "claude": _claude,
    "codex": _codex,
    "opencode": _opencode,
    "qwen": _qwen,
}
