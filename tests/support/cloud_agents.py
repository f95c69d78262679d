"""The real Claude Code on each cloud, and Gemini CLI, under `trimtab run`. Call these through `offline`."""

import json

from tests.support import aws
from tests.support.coding_agents import AGENTS, KEY, Outcome, launch, source_file, write
from tests.support.gemini import MODEL, FakeGemini
from tests.support.providers_clouds import AnthropicOnAws, Bedrock, Foundry, Mantle, Vertex

# By the switch's last word: the stand-in, the variable of the base URL and its path, the model, and the login.
CLOUDS = {
    "BEDROCK": (Bedrock, "ANTHROPIC_BEDROCK_BASE_URL", "", "eu.anthropic.claude-opus-5-5", aws.ENV),
    "MANTLE": (Mantle, "ANTHROPIC_BEDROCK_MANTLE_BASE_URL", "/anthropic", "anthropic.claude-opus-4-8", aws.ENV),
    "ANTHROPIC_AWS": (
        AnthropicOnAws,
        "ANTHROPIC_AWS_BASE_URL",
        "",
        "claude-opus-4-8",
        aws.ENV | {"ANTHROPIC_AWS_WORKSPACE_ID": "w"},
    ),
    "VERTEX": (
        Vertex,
        "ANTHROPIC_VERTEX_BASE_URL",
        "/v1",
        "claude-opus-5-5",
        {
            "CLAUDE_CODE_SKIP_VERTEX_AUTH": "1",
            "ANTHROPIC_VERTEX_PROJECT_ID": "p",
            "ANTHROPIC_CUSTOM_HEADERS": f"Authorization: Bearer {Vertex.token}",
        },
    ),
    "FOUNDRY": (
        Foundry,
        "ANTHROPIC_FOUNDRY_BASE_URL",
        "/anthropic",
        "claude-opus-4-8",
        {"ANTHROPIC_FOUNDRY_API_KEY": KEY},
    ),
}


async def claude_on(folder, cloud):
    """It reads two files. Its settings file holds the switch and the login, as its own set-up leaves them."""
    stand_in, variable, path, model, login = CLOUDS[cloud]
    claude, outcome = AGENTS["claude"], Outcome()
    async with stand_in().running() as provider:
        variables = claude.set_up(folder / "home", "")
        del variables["ANTHROPIC_API_KEY"]
        env = login | {f"CLAUDE_CODE_USE_{cloud}": "1", variable: provider.url + path}
        write(folder / "home/.claude/settings.json", json.dumps({"env": env}))
        for number in range(2):
            write(file := folder / f"project/part_{number}.py", source_file(number))
            provider.script.append({"calls": [claude.read(model, file)]})
        provider.script.append({"text": "Both are read."})
        arguments = claude.arguments(model, "Read the parts.", first=True)
        variables["AWS_EC2_METADATA_DISABLED"] = "true"
        outcome.runs.append(await launch(folder, "claude", arguments, variables, []))
    # On Bedrock it first tries out some models, which the stand-in does not have.
    outcome.refused = [
        refusal for refusal in provider.refused if not refusal.startswith("model: ")
    ] + provider.turned_away
    outcome.unplayed, outcome.usd, outcome.sizes = (
        len(provider.script),
        provider.usd,
        [len(p.body) for p in provider.prompts],
    )
    return outcome


async def gemini_on(folder, login):
    """It reads six files. With `key` it has no saved login, and infers one."""
    outcome, settings = (
        Outcome(),
        {"privacy": {"usageStatisticsEnabled": False}, "general": {"enableAutoUpdate": False}},
    )
    if login == "saved key":
        settings["security"] = {"auth": {"selectedType": "gemini-api-key"}}
    write(folder / "home/.gemini/settings.json", json.dumps(settings))
    write(folder / "policies/default.yaml", "cache: {breaks: always}\nresults: {keep_last: 1}")
    async with FakeGemini().running() as provider:
        for number in range(6):
            write(file := folder / f"project/part_{number}.py", source_file(number))
            provider.script.append({"calls": [("read_file", {"file_path": str(file)})]})
        provider.script.append({"text": "All are read."})
        variables, flags = {"GEMINI_API_KEY": KEY}, ["--policies", str(folder / "policies")]
        if login == "saved key":
            write(folder / "project/.env", f"GOOGLE_GEMINI_BASE_URL={provider.url}")
        else:
            variables["GOOGLE_GEMINI_BASE_URL"] = provider.url
        arguments = ["-p", "Read the parts.", "--model", MODEL, "--skip-trust"]
        outcome.runs.append(await launch(folder, "gemini", arguments, variables, flags))
    outcome.refused, outcome.unplayed = provider.refusals, len(provider.script)
    outcome.sizes, outcome.last_text = [len(p.body) for p in provider.prompts], provider.last.body.decode()
    return outcome
