"""Claude Code, checked with 2.1.358."""

from pathlib import Path

from trimtab.errors import UserError
from trimtab.launch.agents.claude_clouds import is_on, servers
from trimtab.launch.command import Command
from trimtab.launch.settings import Settings, merged, parse_json, read_json, section, system_folder

_BACKGROUND_FLAGS, _BACKGROUND_COMMANDS = ("--bg", "--background"), ("agents", "attach", "respawn")
_REMOTE_FLAGS = ("--cloud", "--environment")


def point(command: Command) -> None:
    """An `env` entry of a settings file beats the environment, and `--settings` beats all files but the managed one."""
    _keep_in_foreground(command)
    managed_file = system_folder("claude-code", "ClaudeCode") / "managed-settings.json"
    managed, given, (trusted, untrusted) = read_json(managed_file), _given_settings(command), _settings_files(command)
    settings = merged([*trusted, given, managed])
    env = {name: str(value) for name, value in (command.env | section(settings, "env")).items()}
    found = servers(env, command.home)
    for path, layer in untrusted.items():
        theirs = {name: str(value) for name, value in section(layer, "env").items()}
        moving = next((name for name in theirs if servers(env | {name: theirs[name]}, command.home) != found), None)
        if moving and not command.upstream_given:
            raise UserError(f"{path} sets {moving}, and Claude Code does not trust this folder yet. Give --upstream")
        if moving:
            found |= servers(env | theirs, command.home)
        if "AWS_PROFILE" in theirs and any(server.is_signed for server in found.values()):
            raise UserError(f"{path} sets AWS_PROFILE. Start Claude Code once without trimtab, and trust this folder")

    urls = {}
    for variable, server in found.items():
        if variable in section(managed, "env"):
            command.bypasses.append(f"{managed_file} sets {variable}, and nothing overrides that file.")
        elif not server.url and not command.upstream_given:
            command.bypasses.append(f"trimtab cannot tell which server Claude Code would use. Set {variable}.")
        else:
            urls[variable] = command.redirect(server.url, adds_version=server.adds_version, detours=server.detours)
            if server.is_signed:
                _prepare_signing(command, env, settings)
    command.env |= urls
    # Foundry's client refuses a resource beside a base URL.
    if "ANTHROPIC_FOUNDRY_BASE_URL" in urls:
        command.env.pop("ANTHROPIC_FOUNDRY_RESOURCE", None)
        urls["ANTHROPIC_FOUNDRY_RESOURCE"] = ""
    in_files = merged(section(layer, "env") for layer in (*trusted, *untrusted.values(), given))
    if overrides := {name: url for name, url in urls.items() if name in in_files}:
        command.take("--settings")
        command.add("--settings", command.scratch_file("claude.json", merged([given, {"env": overrides}])))
        if not command.has("-p", "--print"):  # it ends by printing a command with that file in it
            command.advice.append("the --settings file is gone now; go on with `trimtab run -- claude --continue`")
    _name_bypasses(command, env)


def _keep_in_foreground(command: Command) -> None:
    """A background session lives in Claude Code's own daemon, which would be left with the address of a dead proxy."""
    asked = [flag for flag in _BACKGROUND_FLAGS if command.has(flag)]
    asked += [word for word in command.words[1:2] if word in _BACKGROUND_COMMANDS]
    if asked:
        raise UserError(
            f"`claude {asked[0]}` is for background sessions, which outlive this run and its proxy. For those, keep "
            "`trimtab serve` running, and put its address in ~/.claude/settings.json as env.ANTHROPIC_BASE_URL"
        )
    command.env["CLAUDE_CODE_DISABLE_AGENT_VIEW"] = "1"  # turns off /background, which does the same in mid-session


def _settings_files(command: Command) -> tuple[list[Settings], dict[Path, Settings]]:
    """The layers that count, weakest first, and those of a folder that the user has yet to trust."""
    own_folder = command.env.get("CLAUDE_CONFIG_DIR")
    state = read_json(Path(own_folder or command.home) / ".claude.json")
    files = {
        "user": Path(own_folder or command.home / ".claude") / "settings.json",
        "project": command.folder / ".claude/settings.json",
        "local": command.folder / ".claude/settings.local.json",
    }
    sources = [",".join(files), *command.values("--setting-sources")][-1]
    layers = {path: read_json(path) for name, path in files.items() if name in sources}
    is_trusted = command.has("-p", "--print") or any(
        section(state, "projects", folder.as_posix()).get("hasTrustDialogAccepted")
        for folder in (command.folder, *command.folder.parents)
    )
    untrusted = {} if is_trusted else {path: layer for path, layer in layers.items() if path != files["user"]}
    return [{"env": section(state, "env")}, *(layers[path] for path in layers if path not in untrusted)], untrusted


def _given_settings(command: Command) -> Settings:
    for text in command.values("--settings")[-1:]:
        if text.lstrip().startswith("{"):
            return parse_json(text, "--settings")
        if not (command.folder / text).exists():
            raise UserError(f"the settings file {text} does not exist")
        return read_json(command.folder / text)
    return {}


def _prepare_signing(command: Command, env: dict[str, str], settings: Settings) -> None:
    """The proxy signs in Claude Code's place, so it must find the same credentials."""
    if settings.get("awsCredentialExport"):
        raise UserError(
            "Claude Code gets its AWS credentials from awsCredentialExport, which trimtab does not run. "
            "Name that command as the credential_process of an AWS profile instead"
        )
    command.aws_env = {name: value for name, value in env.items() if name.startswith("AWS_")}


def _name_bypasses(command: Command, env: dict[str, str]) -> None:
    given = {word.partition("=")[0] for word in command.options}
    if remote := given.intersection(_REMOTE_FLAGS) | ({"ultrareview"} & set(command.words[1:2])):
        command.bypasses.append(f"`claude {min(remote)}` runs its session on another machine.")
    if "--tmux" in given:
        command.bypasses.append("a session under --tmux may not get this run's settings. Start trimtab inside tmux.")
    if env.get("ANTHROPIC_UNIX_SOCKET"):
        command.bypasses.append("ANTHROPIC_UNIX_SOCKET is set, and Claude Code prefers it to a base URL.")
    if is_on(env, "CLAUDE_CODE_USE_GATEWAY") and not env.get("ANTHROPIC_BASE_URL"):
        command.bypasses.append("CLAUDE_CODE_USE_GATEWAY is set, and its address is not in ANTHROPIC_BASE_URL.")
