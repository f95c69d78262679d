"""The real Claude Code and Codex, set up to work on a scripted job. Call these through `offline`."""

import asyncio
import json
import os
import subprocess
import sys
from dataclasses import dataclass, field

from tests.support.histories import WORDS, prose
from tests.support.lab import lab_path
from tests.support.providers_anthropic import Anthropic
from tests.support.providers_openai import OpenAI

KEY = "sk-dummy"
REQUESTS = ("Find out why the nightly export fails.", "Now check the importer.", "Prepare the release.")
STEPS = 15  # of each request
SKILL_RULES = ("Never push to the main branch.", "Sign every tag with the key named PELICAN-7.")
SKILL = "\n".join(
    [
        "---\nname: release\ndescription: How to prepare a release of this project.\n---\n\n# Releasing\n",
        prose("before", 40),
        SKILL_RULES[0],
        prose("between", 40),
        SKILL_RULES[1],
        prose("after", 40),
    ]
)


class ClaudeCode:
    program, provider = "claude", Anthropic
    skill_path = ".claude/skills/release/SKILL.md"
    quiet = ("TELEMETRY", "AUTOUPDATER", "ERROR_REPORTING")

    def set_up(self, home, url):
        """The base URL goes into the settings file, which beats the environment."""
        write(home / ".claude/settings.json", json.dumps({"env": {"ANTHROPIC_BASE_URL": url}}))
        switches = [f"DISABLE_{name}" for name in self.quiet] + ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"]
        return {"ANTHROPIC_API_KEY": KEY} | dict.fromkeys(switches, "1")

    def arguments(self, model, request, first):
        options = ["--model", model, "--output-format", "json", "--allowedTools", "Bash", "Read", "Skill"]
        return ["-p", request, *([] if first else ["--continue"]), *options]

    def load_skill(self, model):
        return "Skill", {"skill": "release"}

    def read(self, model, path):
        return "Read", {"file_path": str(path)}


class Codex:
    program, provider = "codex", OpenAI
    skill_path = ".agents/skills/release/SKILL.md"
    quiet = 'check_for_update_on_startup = false\nanalytics.enabled = false\napproval_policy = "never"\n'

    def set_up(self, home, url):
        provider = f'[model_providers.work]\nname = "work"\nbase_url = "{url}/v1"\nenv_key = "OPENAI_API_KEY"\n'
        # Its own sandbox cannot start inside the test's namespace.
        chosen = 'sandbox_mode = "danger-full-access"\nmodel_provider = "work"\n'
        write(home / ".codex/config.toml", self.quiet + chosen + provider)
        return {"OPENAI_API_KEY": KEY}

    def arguments(self, model, request, first):
        return ["exec", *([] if first else ["resume", "--last"]), "--skip-git-repo-check", "--model", model, request]

    def load_skill(self, model):
        return self.read(model, self.skill_path)

    def read(self, model, path):
        command = {"cmd": f"cat {path}", "login": False}
        if model == "gpt-5.5":
            return "exec_command", command
        return "functions.exec", f"text((await tools.exec_command({json.dumps(command)})).output);"


AGENTS = {"claude": ClaudeCode(), "codex": Codex()}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def source_file(number):
    """About 2,000 tokens of Python."""
    lines = prose(number, 100).splitlines()
    return "".join(
        f'def {WORDS[at % 16]}_{number}_{at}(rows):\n    """{lines[at]}"""\n    return rows.get("{lines[at + 1]}")\n\n'
        for at in range(0, len(lines), 2)
    )


@dataclass
class Outcome:
    """`runs` has a finished process for each request. The rest is the stand-in's account."""

    runs: list = field(default_factory=list)
    refused: list = field(default_factory=list)
    unoffered: list = field(default_factory=list)
    unplayed: int = 0
    usd: float = 0
    sizes: list = field(default_factory=list)
    last_text: str = ""


async def launch(folder, name, arguments, variables, trimtab=None):
    """Runs an agent in `folder`, under `trimtab run` if that has a list of flags. It inherits no setting."""
    programs = lab_path(f"agents/node_modules/.bin/{name}").parent
    inherited = {key: os.environ[key] for key in ("PYTHONPATH",) if key in os.environ}
    env = {"HOME": str(folder / "home"), "PATH": f"{programs}:{os.environ['PATH']}", "LANG": "C.UTF-8"}
    command = [name, *arguments]
    if trimtab is not None:
        command = [sys.executable, "-m", "trimtab", "run", *trimtab, "--", *command]
    (folder / "project").mkdir(exist_ok=True)
    options = {"cwd": folder / "project", "env": inherited | env | variables, "stdin": subprocess.DEVNULL}
    return await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, **options)


async def long_job(folder, name, model, trimtab):
    """Three requests. The model loads a skill, and then reads a file a step. `requests.jsonl` keeps what it got."""
    agent, project, outcome = AGENTS[name], folder / "project", Outcome()
    write(project / agent.skill_path, SKILL)
    async with agent.provider().running() as provider:
        variables = agent.set_up(folder / "home", provider.url)
        provider.script.append({"calls": [agent.load_skill(model)]})
        for turn, request in enumerate(REQUESTS):
            for number in range(turn * STEPS, (turn + 1) * STEPS):
                write(path := project / f"src/part_{number}.py", source_file(number))
                provider.script.append({"text": f"Next is part {number}.", "calls": [agent.read(model, path)]})
            provider.script.append({"text": f"Request {turn + 1} is done."})
            outcome.runs.append(
                await launch(folder, name, agent.arguments(model, request, not turn), variables, trimtab)
            )
    seen = [{"path": p.target, "headers": dict(p.headers), "body": p.json} for p in provider.prompts]
    write(folder / "requests.jsonl", "".join(json.dumps(request) + "\n" for request in seen))
    outcome.refused, outcome.unoffered, outcome.unplayed = provider.refused, provider.unoffered, len(provider.script)
    outcome.usd, outcome.sizes = provider.usd, [prompt.usage.prompt for prompt in provider.answered]
    outcome.last_text = provider.answered[-1].text if provider.answered else ""
    return outcome
