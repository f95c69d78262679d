"""The servers that Claude Code uses under its `CLAUDE_CODE_USE_*` switches, each by the variable that overrides it."""

import configparser
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from trimtab.errors import UserError
from trimtab.launch.hosts import ANTHROPIC, host_label, vertex

Env = Mapping[str, str]


class Server(NamedTuple):
    url: str  # empty if only the agent could work it out
    adds_version: bool = True
    detours: Mapping[str, str] = {}
    is_signed: bool = False  # with AWS credentials


def servers(env: Env, home: Path) -> dict[str, Server]:
    """Several switches may be on: Bedrock and Mantle then share the models."""
    found = {}
    if env.get("ANTHROPIC_BASE_URL") or not is_on(env, "CLAUDE_CODE_USE_GATEWAY"):
        found["ANTHROPIC_BASE_URL"] = Server(env.get("ANTHROPIC_BASE_URL") or ANTHROPIC)
    for cloud, (variable, keys, default) in _CLOUDS.items():
        if is_on(env, f"CLAUDE_CODE_USE_{cloud}"):
            server = Server(env[variable], cloud != "VERTEX") if env.get(variable) else default(env, home)
            signs = bool(keys) and not any(map(env.get, keys)) and not is_on(env, f"CLAUDE_CODE_SKIP_{cloud}_AUTH")
            found[variable] = server._replace(is_signed=signs)
    return found


def is_on(env: Env, name: str) -> bool:
    return env.get(name, "").strip().lower() in ("1", "true", "yes", "on")


def _bedrock(env: Env, home: Path) -> Server:
    region = _aws_region(env, home)
    detours = {"/inference-profiles": f"https://bedrock.{region}.amazonaws.com"}
    if (other := host_label(env.get("ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION") or region)) != region:
        detours[f"/{other}/bedrock/"] = f"https://bedrock-runtime.{other}.amazonaws.com"
    return Server(f"https://bedrock-runtime.{region}.amazonaws.com", detours=detours)


def _mantle(env: Env, home: Path) -> Server:
    return Server(f"https://bedrock-mantle.{_aws_region(env, home)}.api.aws/anthropic")


def _anthropic_on_aws(env: Env, home: Path) -> Server:
    return Server(f"https://aws-external-anthropic.{_aws_region(env, home)}.api.aws")


def _vertex(env: Env, home: Path) -> Server:
    """A model may have a region of its own, which its path then names."""
    others = (region for name, region in env.items() if name.startswith("VERTEX_REGION_") and region)
    detours = {f"/locations/{region}/": f"{vertex(region)}/v1" for region in others}
    return Server(f"{vertex(env.get('CLOUD_ML_REGION') or 'us-east5')}/v1", False, detours)


def _foundry(env: Env, home: Path) -> Server:
    resource = env.get("ANTHROPIC_FOUNDRY_RESOURCE")
    return Server(f"https://{host_label(resource)}.services.ai.azure.com/anthropic" if resource else "")


def _anthropic_on_google(env: Env, home: Path) -> Server:
    project = env.get("ANTHROPIC_GOOGLE_CLOUD_PROJECT") or env.get("GOOGLE_CLOUD_PROJECT")
    workspace, location = env.get("ANTHROPIC_GOOGLE_CLOUD_WORKSPACE_ID"), env.get("ANTHROPIC_GOOGLE_CLOUD_LOCATION")
    path = f"/v1/projects/{project}/locations/{location or 'global'}/workspaces/{workspace}/invoke"
    return Server(f"https://claude.googleapis.com{path}" if project and workspace else "")


def _aws_region(env: Env, home: Path) -> str:
    if region := env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION"):
        return host_label(region)
    profile, profiles = env.get("AWS_PROFILE") or "default", configparser.RawConfigParser(strict=False)
    for variable, name in (("AWS_SHARED_CREDENTIALS_FILE", "credentials"), ("AWS_CONFIG_FILE", "config")):
        path = Path(env.get(variable) or home / ".aws" / name).expanduser()
        try:
            profiles.read(path, encoding="utf-8")
        except (configparser.Error, ValueError):  # its message would quote the file, which holds secrets
            raise UserError(f"cannot find the agent's AWS region, because {path} has an error") from None
    stated = (profiles.get(name, "region", fallback="") for name in (f"profile {profile}", profile))
    return host_label(next(filter(None, stated), "us-east-1").split()[0])


# By the switch's last word: the variable of its base URL, the keys that replace an AWS signature, and its default.
_CLOUDS: Mapping[str, tuple[str, tuple[str, ...], Callable[[Env, Path], Server]]] = {
    "BEDROCK": ("ANTHROPIC_BEDROCK_BASE_URL", ("AWS_BEARER_TOKEN_BEDROCK",), _bedrock),
    "MANTLE": ("ANTHROPIC_BEDROCK_MANTLE_BASE_URL", ("AWS_BEARER_TOKEN_BEDROCK",), _mantle),
    "ANTHROPIC_AWS": ("ANTHROPIC_AWS_BASE_URL", ("ANTHROPIC_AWS_API_KEY",), _anthropic_on_aws),
    "VERTEX": ("ANTHROPIC_VERTEX_BASE_URL", (), _vertex),
    "FOUNDRY": ("ANTHROPIC_FOUNDRY_BASE_URL", (), _foundry),
    "ANTHROPIC_GOOGLE_CLOUD": ("ANTHROPIC_GOOGLE_CLOUD_BASE_URL", (), _anthropic_on_google),
}
