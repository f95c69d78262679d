"""Knows what agents wrap a command's output in, and tells its exit status from its bookkeeping."""

import json
import re
from typing import NamedTuple

# Codex's tools. Their results always open with its header, so there a header is never part of a printed file.
WRAPPING_TOOLS = frozenset({"exec_command", "write_stdin", "shell", "shell_command", "exec", "wait", "apply_patch"})
RUNNING = "still running"
# What is left of an MCP result's envelope that reports an error.
MCP_ERROR = "isError=true\n"

_HEADER = re.compile(
    r"(?:Command: (?P<command>(?s:.){1,4000}?)\n(?=Chunk ID: |Process (?:exited|running) ))?"
    r"(?P<fields>(?:(?:Chunk ID: |Wall time:? |Original token count: |Total output lines: |Exit code: "
    r"|Process (?:exited|running) |Script (?:completed|failed|running))[^\n]{0,80}+\n){1,6})Output:(?:\n|\Z)"
)
_BOOKKEEPING = re.compile(r"^(?:Chunk ID|Wall time|Original token count)\b.*\n", re.MULTILINE)
_BOOKKEEPING_FIELD = re.compile(
    r'^\{"chunk_id":"\w{1,16}","wall_time_seconds":[\d.e-]{1,24},((?:"\w{1,20}":-?\d{1,12},){0,2})'
    r'"original_token_count":\d{1,12},',
    re.MULTILINE,
)
_STATE = re.compile(
    r"(?:Exit code:|exited with code) (?P<status>-?\d{1,10})|running(?: with (?P<handle>\w+ ID \w+))?|failed"
)
# mini-swe-agent's tags, and the line with which Claude Code opens the output of a command that failed.
_STATUS_FIRST = re.compile(r"<returncode>(-?\d{1,10})</returncode>\s*+(<output>\n?)?|Exit code (-?\d{1,10})(?:\n|\Z)")
# Arguments that steer the agent's own program, and say nothing of what a command did.
_STEERING = re.compile(r"(?:yield_time|timeout)(?:_ms)?|max_(?:output_)?tokens|description")


class Unwrapped(NamedTuple):
    ending: str  # "exit 1", "failed" or "still running"; empty if no envelope says how the call ended
    output: str


def unwrapped(text: str) -> Unwrapped:
    if header := _HEADER.match(text):
        return Unwrapped(_ending_in(header["fields"]), text[header.end() :])
    if found := _STATUS_FIRST.match(text):
        output = text[found.end() :]
        return Unwrapped(f"exit {found[1] or found[3]}", output.removesuffix("</output>") if found[2] else output)
    if text.startswith(MCP_ERROR):
        return Unwrapped("failed", text.removeprefix(MCP_ERROR))
    if text.startswith('{"output":') and '"exit_code"' in text[-100:]:
        try:
            record = json.loads(text, strict=False)
            if isinstance(record["output"], str) and record.keys() == {"output", "metadata"}:
                output = record["output"].encode(errors="replace").decode()  # JSON can spell a lone surrogate
                return Unwrapped(f"exit {int(record['metadata']['exit_code'])}", output)
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
            pass
    return Unwrapped("", text)


def without_bookkeeping(text: str, arguments: str) -> str:
    """Without the header's chunk id, wall time and token count, and its echo of a command that the call shows."""
    if not (header := _HEADER.match(text)):
        return text
    command, output = header["command"], text[header.end() :]
    is_echo = not command or json.dumps(_as_typed(command), ensure_ascii=False)[1:-1] in arguments
    fields = _BOOKKEEPING.sub("", header["fields"])
    if not fields:
        return text
    if fields.startswith("Script"):  # a script prints the records that its own calls returned
        output = _BOOKKEEPING_FIELD.sub(r"{\1", output)
    return f"{fields}Output:\n{output}" if is_echo else f"{text[: header.start('fields')]}{fields}Output:\n{output}"


def steers_the_agent(argument: str) -> bool:
    """Of a call that runs a command."""
    return _STEERING.fullmatch(argument) is not None


def _ending_in(fields: str) -> str:
    if not (state := _STATE.search(fields)):
        return ""
    if state["status"]:
        return f"exit {state['status']}"
    return "failed" if state[0] == "failed" else RUNNING + (f", {state['handle']}" if state["handle"] else "")


def _as_typed(command: str) -> str:
    """The command inside `/bin/zsh -lc '...'`."""
    quoted = command.partition("c ")[2]
    return quoted[1:-1] if quoted.startswith(("'", '"')) else quoted or command
