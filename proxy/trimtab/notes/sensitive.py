"""Takes secrets and personal data out of text before it is stored.

Every pattern starts at a boundary and repeats a bounded number of times, or consumes what it scans, so time is linear.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Masked(NamedTuple):
    line: int
    name: str


@dataclass(frozen=True, slots=True)
class _Rule:
    """Masks the pattern's last matching group, or all of the match if it has none."""

    name: str
    pattern: re.Pattern[str]
    confirm: Callable[[str], bool] = lambda found: True


def _is_card(found: str) -> bool:
    digits = [int(character) for character in reversed(found) if character.isdecimal()]
    luhn = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return luhn % 10 == 0


def _is_value(found: str) -> bool:
    """After "password:" anything counts, but for a pointer to where the secret is kept."""
    bare = found.strip("\"'`")
    return not (_PLACEHOLDER.match(bare) or _PLACE.match(bare) or _CODE.match(found))


def _is_unlike_a_word(found: str) -> bool:
    """After "the password is", prose goes on more often than a secret does."""
    return _is_value(found) and len(found) >= 4 and not _PLAIN_WORD.fullmatch(found)


def _is_unlike_a_state(found: str) -> bool:
    """A lone word that ends the sentence is the password itself, unless it describes one."""
    return not _STATE.fullmatch(found)


def _is_token(found: str) -> bool:
    return len(found.strip("\"'`")) >= 8 and not found.isdecimal() and (_is_unlike_a_word(found) or _is_long_run(found))


def _is_long_run(found: str) -> bool:
    return len(found) >= 16 and found.isalpha()


def _is_phone(found: str) -> bool:
    return 8 <= sum(character.isdecimal() for character in found) <= 15


_PLACEHOLDER = re.compile(
    r"\[masked|<|\{\{|\$\{|\$\(|\$[A-Z_]+$|\*+$|os\.|process\.env|(?i:none|null|true|false|str|string|see|in|the)$|$"
    r"|(?i:your[_-][a-z_-]+|x{3,}|\.{3}|%\w+%|\$env:\w+|not[_-](?:needed|used|required))$"
    r"|[A-Z]+(?:_[A-Z]+)+=[^=]|(?:[A-Z]+_)+(?:KEY|TOKEN|SECRET|PASSWORD)$"
)
# An address or a file. A password inside a URL has a rule of its own.
_PLACE = re.compile(
    r"[a-z][a-z0-9+]{1,15}://|unix:/|(?:localhost|\d{1,3}(?:\.\d{1,3}){3})(?::\d+)?$|~/|\.\.?/|[A-Z]:\\"
    r"|/(?:etc|run|var|home|usr|opt|srv|mnt|tmp|root|path|secrets?|Users)/|[\w/.-]+\.(?:pem|key|crt|json|txt)$"
)
# An expression that fetches the secret. The value's pattern stops before a quote or a closing bracket.
_CODE = re.compile(
    r"(?:[a-z_]+\.)*[a-z_]+(?:[A-Z][a-z]+)*[(\[][a-z_()\[]*$"
    r"|(?:self|this|settings|config|args|req|request|env|var)\.[A-Za-z_.]+$"
)
_PLAIN_WORD = re.compile(r"[^\W\d_](?:(?![A-Z])[^\W\d_]|-)*|[A-Z]+(?:_[A-Z]+)+|\d+-[a-z]+")
_STATE = re.compile(
    r"\w+(?:ed|ing|al|ory|ary|ble|ive)|wrong|incorrect|correct|(?:in)?valid|unknown|empty|blank|weak|strong|short|long"
    r"|unset|hidden|private|safe|secure|random|elsewhere|there|here|fine|lost|stale",
    re.IGNORECASE,
)
_VALUE = r"""("[^"\n]{1,500}"|'[^'\n]{1,500}'|`[^`\n]{1,500}`|[^\s"'`，。]{0,4000}[^\s"'`，。.,;:)}\]])"""
_ASSIGNED = r"""(?:\\?["'*`]){0,2}[ \t]{0,8}(?:=>|:=|[:=：])(?:\*\*[ ])?[ \t]{0,8}\\?"""
_STATED = (
    r"(?:(?: (?:for|of|to|on|от|для)(?: \S{1,40}){1,4}?)?(?: is| was| —| -|:)(?: now)?:? |[是为] ?| (?=\S{0,40}\d))"
)
# "pass" is also a verb, as in nginx's `proxy_pass`, and a round of work, as in `first_pass`.
_OTHER_PASSES = (
    "proxy cgi uwsgi grpc memcached first second last final single multi render forward backward must should"
)
_PASS = "_pass" + "".join(f"(?<!{word}_pass)" for word in _OTHER_PASSES.split())
_PASSWORD = (
    rf"(?:pass(?:word|wd(?<!/passwd)(?<!nopasswd)|phrase|code)|(?<![a-z])pwd(?<!(?-i:PWD))|{_PASS}|_pwd|пароль|密码)"
)
_TOKEN = r"(?:(?:api|access|secret|private|account|signing|encryption)[ _-]?key|secret|token|ключ|токен|密钥|令牌)"
_KEY_SHAPES = r"""(?<![A-Za-z0-9_-])(?:
    (?:sk|pk|rk)[-_](?=[\w-]{0,60}[A-Z0-9])[\w-]{16,} | gh[pousr]_[A-Za-z0-9]{20,} | github_pat_\w{20,}
    | glpat-[\w-]{16,} | xox[a-z]-[\w-]{10,} | xapp-[\w-]{10,} | (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{30,}
    | (?:hf|npm|gsk|whsec|dop_v1)_[A-Za-z0-9]{24,} | (?:pypi|xai)-[\w-]{40,} | ya29\.[\w-]{20,}
    | SG\.[\w-]{16,64}\.[\w-]{16,} | hvs\.[\w-]{20,} | hooks\.slack\.com/services/[\w/]{20,})"""
_CARD = r"""(?<![A-Za-z0-9_-])(?<!\d\.)(?:[3-6]\d{12,18} | 2[2-7]\d{14}
    | [2-6]\d{3}(?:[ -]\d{4}){3} | 3\d{3}[ -]\d{6}[ -]\d{4,5})(?![A-Za-z0-9_]|[.-]\d)"""
_PHONE = r"""(?<![A-Za-z0-9_.+/-])(?:\+[1-9]\d{0,2}(?:[ -]?\(\d{1,4}\))?(?:[ -]?\d){6,13} | \+1(?:\.\d{3}){2}\.\d{4}
    | (?:1[ -])?(?:\(\d{3}\)[ ]?\d{3}[ .-] | \d{3}-\d{3}- | \d{3}\.\d{3}\.)\d{4}
    | 8[ -]?\(?\d{3}\)?[ -]\d{3}-\d\d-\d\d | 1[3-9]\d[ -]\d{4}[ -]\d{4} | 0\d{2,4}[ ]\d{3,4}[ ]\d{3,4})(?!\d|[.-]\d)"""
_NAMED_PHONE = (
    r"(?:phone|mobile|\btel|\bcall|\bfax|телефон|\bтел|电话|手机)[^\d\n]{0,16}?(\+?\(?\d(?:[ ()-]{0,2}\d){7,14})(?!\d)"
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d\b")

_SECRETS = (
    _Rule(
        "private key",
        re.compile(r"-----BEGIN[A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----.*?(?:-----END[A-Z ]{0,50}-----|\Z)", re.DOTALL),
    ),
    _Rule("key", re.compile(_KEY_SHAPES, re.VERBOSE | re.ASCII)),
    _Rule("token", re.compile(r"(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*", re.ASCII)),
    _Rule("token", re.compile(r"(?:bearer|authorization\W{1,4}(?:basic|token)) ([\w.~+/=-]*[\w=])", re.I), _is_token),
    _Rule("password", re.compile(r"://[^\s:/@]{0,100}:([^\s/]{1,200})@"), _is_value),
    _Rule("password", re.compile(_PASSWORD + _ASSIGNED + _VALUE, re.IGNORECASE), _is_value),
    _Rule("password", re.compile(_PASSWORD + _STATED + _VALUE, re.IGNORECASE), _is_unlike_a_word),
    _Rule("password", re.compile(_PASSWORD + r" is ([^\W\d_]{4,64})(?=\.?$)", re.IGNORECASE), _is_unlike_a_state),
    _Rule("token", re.compile(_TOKEN + _ASSIGNED + _VALUE, re.IGNORECASE), _is_token),
    _Rule("token", re.compile(_TOKEN + _STATED + r"[\"'`]?([\w+/=-]{12,})", re.IGNORECASE | re.ASCII), _is_token),
    _Rule("card number", re.compile(_CARD, re.VERBOSE), _is_card),
)
_CONTACTS = (
    # "git@host:path" and "name@2x.png" are not addresses.
    _Rule(
        "e-mail address",
        re.compile(
            r"(?<![A-Za-z0-9._%+-])(?!git@)[A-Za-z0-9._%+-]{1,64}+@(?!\dx\.)(?:[A-Za-z0-9-]{1,63}+\.){1,8}[A-Za-z]{2,24}"
        ),
    ),
    _Rule("phone number", re.compile(_PHONE, re.VERBOSE), _is_phone),
    _Rule("phone number", re.compile(_NAMED_PHONE, re.IGNORECASE), lambda found: not _DATE.match(found)),
)


def mask(text: str, *, allow_contacts: bool = False) -> tuple[str, list[str]]:
    """The text with `[masked <what>]` for each finding, and the names of what was found."""
    text, findings = mask_by_line(text, allow_contacts=allow_contacts)
    return text, list(dict.fromkeys(finding.name for finding in findings))


def mask_by_line(text: str, *, allow_contacts: bool = False) -> tuple[str, list[Masked]]:
    """As `mask`, with the line of the given text on which each finding starts."""
    findings: list[Masked] = []
    lines: Sequence[int] = range(1, text.count("\n") + 2)  # of the given text, for each line that is left
    for rule in _SECRETS if allow_contacts else _SECRETS + _CONTACTS:
        pieces, kept_from, line, gone = [], 0, 0, set[int]()
        for match in rule.pattern.finditer(text):
            start, end = match.span(match.lastindex or 0)
            if rule.confirm(text[start:end]):
                first = line + text.count("\n", kept_from, start)
                line = first + text.count("\n", start, end)
                gone.update(lines[first + 1 : line + 1])
                findings.append(Masked(lines[first], rule.name))
                pieces += [text[kept_from:start], f"[masked {rule.name}]"]
                kept_from = end
        if pieces:
            text = "".join(pieces) + text[kept_from:]
            lines = [number for number in lines if number not in gone]
    return text, findings
