"""trimtab run"""

import argparse
import os
import shutil
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from trimtab.cli.options import CommandError, add_flag, add_policies, add_store, add_upstream_proxy
from trimtab.launch.agents import point_at_proxy
from trimtab.launch.command import Command
from trimtab.launch.process import CannotStart, end_like, run_agent, stderr_to
from trimtab.launch.proxies import Proxies
from trimtab.launch.receipt import receipt, why_nothing
from trimtab.policy.listing import SUFFIXES, team_name
from trimtab.policy.teams import DEFAULT
from trimtab.server.config import Config
from trimtab.server.in_process import listening
from trimtab.telemetry.plain_text import printable
from trimtab.upstream.signing import require_botocore

_CANNOT_START, _NOT_FOUND = 126, 127  # as a shell has them


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "trimtab run [options] -- COMMAND..."
    add_flag(parser, "--upstream", "", "the model server (default: the one that the command would use)", metavar="URL")
    add_upstream_proxy(parser)
    add_policies(parser)
    add_store(parser)
    parser.add_argument("--shadow", action="store_true", help="change nothing, and say what would have been saved")
    parser.add_argument("--record", action="store_true", help="keep the prompts in the store, for `trimtab show`")
    examples = "claude, codex, gemini, opencode, qwen, or any command that reads the usual base-URL variables"
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help=examples)


def run(arguments: argparse.Namespace) -> int:
    words = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not words:
        raise CommandError("name a command to run, as in: trimtab run -- claude")
    if not shutil.which(words[0]):
        status, cause = _why_not_found(words[0])
        _say([cause])
        return status
    flags = {("mode", "shadow"): arguments.shadow, ("record", "prompts"): arguments.record}
    config = Config(
        upstream=arguments.upstream,
        upstream_proxy=arguments.upstream_proxy,
        policies=arguments.policies and str(arguments.policies),
        store=arguments.store,
        signs_again=True,
        forced_keys=tuple(setting for setting, wanted in flags.items() if wanted),
    )
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="trimtab-")))
        proxies = Proxies(config, stack.enter_context(listening()))
        command = Command(list(words), dict(os.environ), Path.cwd(), scratch, proxies.redirect, bool(config.upstream))
        point_at_proxy(command)
        if command.aws_env is not None:
            require_botocore()
            os.environ.update(command.aws_env)  # botocore reads them only there
        _say([printable(f"requests will go round the proxy: {cause}") for cause in command.bypasses])
        try:
            with stderr_to(stack.enter_context((scratch / "log").open("ab")).fileno()) as terminal, proxies.serving():
                status = run_agent(command.words, command.env, terminal)
        except CannotStart as error:
            _say([str(error)])
            return _CANNOT_START
        tally = proxies.tally
        with suppress(OSError):  # a full disk or a closed terminal must not change the exit status
            warnings = _keep_warnings(scratch / "log")
            if tally.recent:
                _say(receipt(tally, _on_policies(arguments.policies, tally.teams) + command.advice + warnings))
            else:
                _say(why_nothing(words[0], status, proxies.requests, command.bypasses + command.caveats) + warnings)
    return end_like(status)


def _why_not_found(program: str) -> tuple[int, str]:
    if os.path.isfile(program):  # noqa: PTH113 - Path raises on a name that is too long
        if os.access(program, os.X_OK):
            return _NOT_FOUND, f"{program} is not on the PATH: write ./{program}"
        return _CANNOT_START, f"{program} is not executable: put its interpreter first, or run chmod +x on it"
    missing = f"{program} is not a command on the PATH, nor an executable file"
    if "=" in program.partition(" ")[0]:
        return _NOT_FOUND, f"{missing}. Set variables before `trimtab run`"
    return _NOT_FOUND, missing + ". Give the command's words with no quotes around them all" * (" " in program)


def _on_policies(folder: Path | None, teams: set[str]) -> list[str]:
    """An agent names no team, so a folder with only other teams' files changes nothing."""
    if not folder or DEFAULT not in teams:
        return []
    if any(team_name(file) == DEFAULT and file.suffix.lower() in SUFFIXES for file in folder.glob("*")):
        return []
    return [f"{folder} has no default.yaml, so the `balanced` preset applied, and none of its files"]


def _keep_warnings(log: Path) -> list[str]:
    if not (text := log.read_bytes()):
        return []
    with tempfile.NamedTemporaryFile(prefix="trimtab-", suffix=".log", delete=False) as kept:
        kept.write(text)
    return [f"the proxy's warnings are in {kept.name}"]


def _say(lines: list[str]) -> None:
    for line in lines:
        print(f"trimtab: {line}", file=sys.stderr, flush=True)
