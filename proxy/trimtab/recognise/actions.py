"""Knows agents without native calls: the model writes its action as text, and the output comes as a user message."""

import re

_WRITTEN_CALL = re.compile(
    r"^(?:Action(?: Input)?|Calling tools?):|<(?:function|tool_call|tool_use|invoke|execute|code>)", re.MULTILINE
)
_CLOSING_TAG = re.compile(r"</([\w-]{1,40})>\Z")
_OUTPUT_LABEL = re.compile(
    r"\s{0,8}(?:<(?:\w{1,12}[_-])?(?:returncode|output|stdout|stderr|results?|observation|response|exit_?code)[> ]"
    r"|\[[^\]\n]{1,200}\] Result|(?:observation|call id|exit ?code|std(?:out|err)"
    r"|(?:tool|function|command|execution) (?:result|response|output|logs))(?: of [^\n:]{1,60})?:)",
    re.IGNORECASE,
)
# People open a message with these too.
_WEAK_LABEL = re.compile(r"\s{0,8}(?:error|result|output):", re.IGNORECASE)
_OUTPUT_COMES_BACK = re.compile(
    r"\b(?:(?:will be|is|are|gets?) (?:executed|run)|you(?: will|'ll) (?:receive|see|get|be (?:given|shown))"
    r"|you can (?:interact|execute|run)|wait for (?:an?|the) (?:response|output|result)|observations?)\b",
    re.IGNORECASE,
)
BRIEFING_CHARS = 20_000  # a bound on the text that is searched

# smolagents joins the user's next task onto the last observation of the run before.
_FOLLOW_UP = "\nNew task:\n"
_FINISHES = re.compile(r"""\bfinal_answer(?:\(|["'],)""")
_OUT_OF_STEPS = "Error:\nReached max steps."


def follow_up_in(action: str, observation: str) -> str:
    """The user's own words at the end of an observation. Any output can print that heading, so the run must be over."""
    output, joint, task = observation.rpartition(_FOLLOW_UP)
    is_over = _FINISHES.search(action) or _OUT_OF_STEPS in output[-400:]
    return joint + task if joint and is_over and not task.rstrip().endswith("</output>") else ""


def is_briefed_action(action: str, briefing: str, is_system: bool) -> bool:
    """People write "you can run it" too, so a code block counts only where the system prompt says that it is run."""
    text = action.strip()
    is_call = _WRITTEN_CALL.search(text) or (text.startswith("{") and text.endswith("}"))
    return bool(is_call or (is_system and _final_action(text))) and _promises_output(briefing)


def is_observation(action: str, answer: str, system: str, has_tools: bool) -> bool:
    """Whether a user message is an action's output. Two signs must agree, since a person's words must not be lost."""
    labelled = _OUTPUT_LABEL.match(answer) is not None
    if (labelled or _WEAK_LABEL.match(answer)) and _WRITTEN_CALL.search(action):
        return True
    if has_tools:
        return False
    opener = _final_action(action)
    if labelled:
        return bool(opener) or "```" in action
    return bool(opener) and opener in system[:BRIEFING_CHARS] and _promises_output(system)


def _promises_output(briefing: str) -> bool:
    return _OUTPUT_COMES_BACK.search(briefing, 0, BRIEFING_CHARS) is not None


def _final_action(text: str) -> str:
    """How the block that ends this text opens: a code fence with its language, or a tag."""
    text = text.rstrip()
    if text.endswith("```"):
        start = text.rfind("```", 0, len(text) - 3)
        return text[start : start + 40].split("\n")[0].strip() if start >= 0 else ""
    tag = _CLOSING_TAG.search(text[-44:])
    return f"<{tag[1]}" if tag else ""
