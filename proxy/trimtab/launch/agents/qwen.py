"""Qwen Code, checked with 0.15.10."""

from pathlib import Path
from string import Template

from trimtab.launch.command import Command
from trimtab.launch.hosts import ANTHROPIC, DASHSCOPE, OPENAI
from trimtab.launch.settings import merged, read_dotenv, read_json, section, system_folder


def point(command: Command) -> None:
    """An entry of `modelProviders` beats the environment, and only the system's settings beat the user's."""
    variable, home = "QWEN_CODE_SYSTEM_SETTINGS_PATH", Path(command.env.get("QWEN_HOME") or command.home / ".qwen")
    system = Path(command.env.get(variable) or system_folder("qwen-code", "QwenCode") / "settings.json")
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
        command.bypasses.append(f"Qwen Code's login is {kind}, which takes no base URL.")
