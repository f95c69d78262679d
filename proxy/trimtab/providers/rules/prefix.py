"""The rule of local servers, Gemini and OpenAI before GPT-5.6: any start of an earlier prompt is cached."""

from trimtab.providers.rules.base import Cached


class Prefix:
    name = "prefix"
    breakpoint_key = ""

    def reach(self, cached: Cached, edit: int) -> int:
        return edit
