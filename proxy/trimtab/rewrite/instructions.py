"""Finds the rules and the people's words that arrive in a tool's result. They outlast output.

They stay in the result that brought them, so that text which only looks like a rule gains no authority by it.
"""

from trimtab.conversation.model import Call
from trimtab.policy.globs import matches
from trimtab.recognise.instructions import brings_instructions, holds_users_words, reads_rules, tagged_instructions

__all__ = ["is_instruction", "tagged_instructions"]


def is_instruction(call: Call | None, text: str, more: tuple[str, ...]) -> bool:
    """Whether the whole result is one. `more` holds the policy's own globs of tools and files."""
    if holds_users_words(text):
        return True
    if call is None:
        return False
    is_named = brings_instructions(call.name) or (bool(call.name) and matches(call.name, more))
    return is_named or reads_rules(call.name, call.arguments, more)
