"""Who made a model, by its name in any cloud's or gateway's spelling, and that maker's rules for it.

The figures are from the makers' documents of December 2026. A price list overrides the prices. Where a version's read
price is not known it gets the lowest of its family, which makes a break look no better than it is.
"""

import re
from urllib.parse import unquote, urlsplit

from msgspec import structs

from trimtab.providers.provider import Provider

Version = tuple[int, int]

FIVE_MINUTES, HALF_HOUR, HOUR = 300, 1800, 3600
WRITE_PRICE, LONG_WRITE_PRICE = 1.25, 2.0  # where writing costs extra; the second for an entry that lasts an hour
GPT_LONG_WRITE_PRICE = 2.5  # for an entry that lasts 12 hours
MAX_NAME_CHARS = 400

_NEWEST: Version = (99, 0)
_FAMILY = "opus|sonnet|haiku|fable|mythos"
# `claude-opus-4-8`, `claude-opus-4.8`, `claude-3-5-sonnet`, `opus-4-8`. A date is no minor version.
_VERSION = r"(?P<major>\d{1,2})(?!\d)(?:[-._](?P<minor>\d{1,2})(?![\db]))?"
_CLAUDE_NAMES = (
    re.compile(rf"claude[-_ ]?{_VERSION}(?:[-_ ](?P<family>{_FAMILY}))?"),
    re.compile(rf"(?:claude[-_ ]|(?<![a-z]))(?P<family>{_FAMILY})[-_ ]?{_VERSION}"),
)
_GPT_NAME = re.compile(r"gpt[-_]?(\d)(?:[-.](\d{1,2}))?(?!\d)")
_GEMINI_NAME = re.compile(r"gemini(?:[-_](\d)(?!\d))?")
# These cache by themselves, if at all, and bind no thinking. Most of them also serve `/v1/messages`.
_OTHER_NAME = re.compile(r"kimi|moonshot|glm|minimax|qwen|grok|[mi]stral|llama|gemma|gpt|mimo|nemotron|amazon\.nova")
# These makers' own servers take a Claude model's name, and answer with a model of theirs.
_MAKERS_HOSTS = {
    "deepseek.com": "deepseek",
    "moonshot.ai": "kimi",
    "moonshot.cn": "kimi",
    "kimi.com": "kimi",
    "z.ai": "glm",
    "bigmodel.cn": "glm",
    "minimax.io": "minimax",
    "minimaxi.com": "minimax",
}


def maker_rules(model: str, upstream: str = "") -> Provider | None:
    """None for a name that says nothing of its maker, such as a deployment's, or a gateway's alias."""
    domain = ".".join((urlsplit(upstream).hostname or "").split(".")[-2:])
    name = _MAKERS_HOSTS.get(domain) or unquote(model[-MAX_NAME_CHARS:]).lower()
    # A gateway puts its own route's name first: `gemini-proxy/gpt-5.6`.
    return _by_name(name.rpartition("/")[2]) or _by_name(name)


def unknown_claude() -> Provider:
    """The newest models' rules, which allow the least."""
    return structs.replace(_claude("", _NEWEST), read_price=0.1)


def _by_name(name: str) -> Provider | None:
    if claude := next(filter(None, (pattern.search(name) for pattern in _CLAUDE_NAMES)), None):
        return _claude(claude["family"] or "sonnet", (int(claude["major"]), int(claude["minor"] or 0)))
    if gpt := _GPT_NAME.search(name):
        return _gpt((int(gpt[1]), int(gpt[2] or 0)))
    if "deepseek" in name:
        return Provider(read_price=0.02, output_price=3.0)
    if gemini := _GEMINI_NAME.search(name):
        major = int(gemini[1] or _NEWEST[0])
        return Provider(read_price=0.05 if major >= 4 else 0.1, least_tokens=4096 if major >= 3 else 2048)
    if _OTHER_NAME.search(name):
        return Provider()
    return unknown_claude() if re.search(f"claude|{_FAMILY}", name) else None


def _claude(family: str, version: Version) -> Provider:
    if family == "opus":
        binds, adds_tools, read_price = version >= (5, 5), version >= (4, 8), 0.05
        least = {(4, 5): 4096, (4, 6): 4096, (4, 7): 2048}.get(version, 512 if version >= (5, 0) else 1024)
    elif family == "sonnet":
        binds = adds_tools = version >= (5, 5)
        least, read_price = 512 if binds else 1024, 0.05
    elif family == "haiku":
        binds = adds_tools = version >= (5, 5)
        least, read_price = 512 if binds else 4096 if version >= (4, 5) else 2048, 0.1
    else:
        binds, adds_tools, least, read_price = version >= (5, 1), True, 512, 0.025
    return Provider(
        "marks",
        read_price if binds else 0.1,
        WRITE_PRICE,
        lifetime=FIVE_MINUTES,
        least_tokens=least,
        binds_thinking=binds,
        adds_tools=adds_tools,
    )


def _gpt(version: Version) -> Provider:
    if version >= (5, 6):
        read_price = 0.05 if version >= (6, 1) else 0.1
        return Provider("message_ends", read_price, WRITE_PRICE, 6.0, HALF_HOUR, 1024, adds_tools=True)
    if version == (5, 5):
        return Provider(output_price=6.0, lifetime=HALF_HOUR, granule=2048)
    return Provider(output_price=6.0, granule=128)
