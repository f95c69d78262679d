"""opencode, checked with 1.19.5."""

import json

from trimtab.errors import UserError
from trimtab.launch.command import Command
from trimtab.launch.hosts import ANTHROPIC, OPENAI
from trimtab.launch.settings import (
    merged,
    parse_json,
    section,
)


def point(command: Command) -> None:
    """It merges many files and some remote settings, so it is asked for the result."""
    variable, answer = "OPENCODE_CONFIG_CONTENT", command.ask("debug", "config")
    if answer.returncode:
        raise UserError("cannot find opencode's upstream, because `opencode debug config` fails")
    config = parse_json(answer.stdout, "`opencode debug config`")
    overrides = {
        name: {"options": {"baseURL": command.redirect(str(url))}}
        for name, provider in section(config, "provider").items()
        if (url := section(provider, "options").get("baseURL"))
    }
    command.env[variable] = json.dumps(
        merged([parse_json(command.env.get(variable, ""), variable), {"provider": overrides}])
    )
    # An entry under `provider` would switch these two on for a user who has no key for them.
    for name, default in (("OPENAI_BASE_URL", OPENAI), ("ANTHROPIC_BASE_URL", f"{ANTHROPIC}/v1")):
        command.env[name] = command.redirect(command.env.get(name) or default)
    remedy = "Providers other than openai and anthropic need `options.baseURL` in opencode.json."
    chosen = str([config.get("model", ""), *command.values("-m", "--model")][-1]).partition("/")[0]
    if chosen and chosen not in ("openai", "anthropic", *overrides):
        command.bypasses.append(f"opencode's model is one of {chosen}'s. {remedy}")
    else:
        command.caveats.append(remedy)
