"""Gemini CLI, checked with 0.61.0."""

import json
import sys
from pathlib import Path
from urllib.parse import quote

from trimtab.errors import UserError
from trimtab.launch.command import Command
from trimtab.launch.hosts import CODE_ASSIST, GEMINI, vertex
from trimtab.launch.settings import Settings, merged, read_dotenv, read_json, section, system_folder

_OF_API_KEY = "GOOGLE_GEMINI_BASE_URL"
_READ_UNTRUSTED = ("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION")
_SWAP_ORIGIN = """
const direct = globalThis.fetch;
globalThis.fetch = (url, options) =>
  direct(String(url).startsWith({old} + "/") ? {new} + String(url).slice({old}.length) : url, options);
"""


def point(command: Command) -> None:
    """Each login has a variable of its own. All are set, since the user can change the login in mid-session."""
    home = Path(command.env.get("GEMINI_CLI_HOME") or command.home)
    usual = system_folder("gemini-cli", "GeminiCli") / "settings.json"
    system = Path(command.env.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or usual)
    defaults = Path(command.env.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH") or system.with_name("system-defaults.json"))
    files = [defaults, home / ".gemini/settings.json", system]
    if is_trusted := _trusts_folder(command, home, merged(map(read_json, files))):
        files.insert(2, command.folder / ".gemini/settings.json")
    settings = merged(map(read_json, files))
    _refuse_container(command, settings)

    skips_local = command.has("--ignore-env") or bool(section(settings, "advanced").get("ignoreLocalEnv"))
    env = _dotenv(command.folder, home, is_trusted, skips_local) | command.env
    once_trusted = _dotenv(command.folder, home, True, skips_local)
    location = "global" if env.get("GOOGLE_API_KEY") else env.get("GOOGLE_CLOUD_LOCATION") or "global"
    servers = {_OF_API_KEY: GEMINI, "GOOGLE_VERTEX_BASE_URL": vertex(location), "CODE_ASSIST_ENDPOINT": CODE_ASSIST}
    for name, default in servers.items():
        if name in once_trusted and name not in env and not command.upstream_given:
            raise UserError(f"a .env file sets {name}, and Gemini CLI does not trust this folder yet. Give --upstream")
        command.env[name] = command.redirect(env.get(name) or default, adds_version=True)
    wants_gateway = _OF_API_KEY in once_trusted or (env.get(_OF_API_KEY) and not env.get("GEMINI_API_KEY"))
    if not section(settings, "security", "auth").get("selectedType") and not wants_gateway:
        _redirect_without_variable(command)


def _redirect_without_variable(command: Command) -> None:
    """With no login saved, Gemini CLI takes the variable for a login of the kind `gateway`, and then refuses that kind.

    No flag names a login, and it reads a system settings file only if root owns it. So Node swaps the address instead.
    """
    script = _SWAP_ORIGIN.format(old=json.dumps(GEMINI), new=json.dumps(command.env.pop(_OF_API_KEY)))
    options = command.env.get("NODE_OPTIONS", "")
    command.env["NODE_OPTIONS"] = f"{options} --import=data:text/javascript,{quote(script)}".lstrip()


def _trusts_folder(command: Command, home: Path, settings: Settings) -> bool:
    stated = "true" if command.has("--skip-trust") else command.env.get("GEMINI_CLI_TRUST_WORKSPACE")
    if stated == "false" or command.env.get("GEMINI_RESTRICTED_MODE") == "true":
        return False
    if stated == "true" or section(settings, "security", "folderTrust").get("enabled") is False:
        return True
    rules = read_json(Path(command.env.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or home / ".gemini/trustedFolders.json"))
    for path in sorted(rules, key=len, reverse=True):
        root = Path(path).parent if rules[path] == "TRUST_PARENT" else Path(path)
        if command.folder.resolve().is_relative_to(root.resolve()):
            return rules[path] in ("TRUST_FOLDER", "TRUST_PARENT")
    return False


def _dotenv(folder: Path, home: Path, is_trusted: bool, skips_local: bool) -> dict[str, str]:
    """It reads the nearest file alone."""
    for parent in (folder, *folder.parents, home):
        for name in [".gemini/.env"] * is_trusted + [".env"] * (parent == home or not skips_local):
            if (parent / name).is_file():
                found = read_dotenv(parent / name)
                return {key: value for key, value in found.items() if is_trusted or key in _READ_UNTRUSTED}
    return {}


def _refuse_container(command: Command, settings: Settings) -> None:
    chosen = section(settings, "tools").get("sandbox")
    if isinstance(chosen, dict):
        chosen = chosen.get("enabled") and chosen.get("command", True)
    if command.has("-s", "--sandbox", "--no-sandbox", "--sandbox=false"):
        chosen = command.has("-s", "--sandbox")
    kind = str(command.env.get("GEMINI_SANDBOX") or chosen or "false").strip().lower()
    shares_network = kind in ("sandbox-exec", "windows-native") or (sys.platform == "darwin" and kind in ("1", "true"))
    if kind not in ("0", "false") and not shares_network and not command.env.get("SANDBOX"):
        raise UserError(
            "Gemini CLI's sandbox is a container, which cannot reach a proxy on this machine's loopback. "
            "Set GEMINI_SANDBOX=false, or point it at a `trimtab serve` that the container can reach"
        )
