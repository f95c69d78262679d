"""Any other command: it may read the variables that the SDKs read."""

import re

from trimtab.errors import UserError
from trimtab.launch.command import Command
from trimtab.launch.hosts import ANTHROPIC, OLLAMA, OPENAI
from trimtab.launch.settings import read_dotenv

# Variables that name one server, its default, and whether clients append the version themselves.
USUAL_VARIABLES = (
    (("OPENAI_BASE_URL", "OPENAI_API_BASE"), OPENAI, False),
    (("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"), ANTHROPIC, True),
    (("OLLAMA_HOST", "OLLAMA_API_BASE"), OLLAMA, True),
)
# These have no default that we could know, since a program names its cloud and its region in its own code.
_CLOUD_VARIABLES = {
    "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": True,
    "ANTHROPIC_BEDROCK_BASE_URL": True,
    "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": True,
    "ANTHROPIC_AWS_BASE_URL": True,
    "ANTHROPIC_FOUNDRY_BASE_URL": True,
    "ANTHROPIC_GOOGLE_CLOUD_BASE_URL": True,
    "ANTHROPIC_VERTEX_BASE_URL": False,
    "GOOGLE_GEMINI_BASE_URL": True,
    "GOOGLE_VERTEX_BASE_URL": True,
}


def point(command: Command) -> None:
    dotenv = {} if command.upstream_given else read_dotenv(command.folder / ".env")
    for names, default, adds_version in USUAL_VARIABLES:
        found = next(filter(None, map(command.env.get, names)), None)
        if not found and (unsure := next((name for name in names if dotenv.get(name)), None)):
            raise UserError(f".env sets {unsure}, which the command may or may not read. Export it, or give --upstream")
        for name in names:
            url = command.env.get(name) or found or default
            if default == OLLAMA and not re.search(r"://|:\d+/?$", url):
                url = f"{url.rstrip('/')}:11434"  # Ollama takes a bare host
            command.env[name] = command.redirect(url, adds_version=adds_version)
    for name, adds_version in _CLOUD_VARIABLES.items():
        if url := command.env.get(name, ""):
            command.env[name] = command.redirect(url, adds_version=adds_version)
    listed = ", ".join(names[0] for names, _, _ in USUAL_VARIABLES)
    command.caveats.append(f"It must take its server from one of {listed}, and not from settings of its own.")
    command.caveats.append("For a cloud, export its SDK's variable first, such as AWS_ENDPOINT_URL_BEDROCK_RUNTIME.")
