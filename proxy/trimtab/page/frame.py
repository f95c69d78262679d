"""What surrounds every view: the head, the bar at the top, the form for a key, and the headers."""

import base64
import hashlib
from importlib.resources import files

import htpy as h
from markupsafe import Markup

from trimtab.ledger.totals import plural
from trimtab.page.address import Address
from trimtab.page.axes import CHART_STYLE
from trimtab.page.parts import View, card, note

_STATIC = files(__package__) / "static"
_STYLE = Markup(CHART_STYLE + (_STATIC / "page.css").read_text(encoding="utf-8"))
_SCRIPT = Markup((_STATIC / "page.js").read_text(encoding="utf-8"))
_LOGO = "M3 2h6l6 20H3zM12 2h3l7 20h-4z"


def _source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


# By hash and not by 'self': other paths of this origin pass through to the upstream.
_POLICY = (
    f"default-src 'none'; script-src {_source(_SCRIPT)}; style-src {_source(_STYLE)}; connect-src 'self'; "
    "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
KEY_PROBLEMS = {
    "missing_api_key": "This team needs its API key.",
    "invalid_api_key": "That is not one of this team's keys.",
    "key_needed": "Beyond loopback this page needs a key: the proxy's --admin-key, or one of the team's.",
    "unknown_key": "That is neither the proxy's --admin-key nor a team's key.",
    "wrong_team": "That key belongs to another team.",
}
HEADERS = {
    "content-security-policy": _POLICY,
    "cache-control": "no-store",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}


def document(view: View, address: Address) -> str:
    address = view.address or address
    head = h.head[
        h.meta(charset="utf-8"),
        h.meta(name="viewport", content="width=device-width, initial-scale=1"),
        h.title[f"{view.title} · trimtab"],
        h.link(rel="icon", href="data:,"),  # or the browser would ask the upstream for one
        h.style[_STYLE],
        h.script[_SCRIPT],
    ]
    logo = h.svg(viewBox="0 0 24 24", aria_hidden="true")[h.path(d=_LOGO)]
    bar = h.header[
        h.a(".brand", href=address.to())[logo, "trimtab"],
        h.nav[
            h.a(href=address.to(view="requests", conversation=address.conversation_filter))["Requests"],
            h.a(href=address.to(view="key"))["Key"],
        ],
        h.form(role="search")[
            h.input(type="search", name="find", placeholder="Request, conversation or user", aria_label="Find"),
            [h.input(type="hidden", name=name, value=value) for name, value in address.choices.items()],
        ],
    ]
    main = h.main("#content")[view.body]
    body = h.body[h.a(".skip", href="#content")["Skip to the content"], bar, main]
    return _visible("".join(h.html(lang="en")[head, body].iter_chunks()))


def _visible(page: str) -> str:
    """Control codes, direction overrides and lone surrogates become their escapes, which hold no markup."""
    page = page.replace("\r\n", "\n")
    hidden = {ord(char): ascii(char)[1:-1] for char in set(page) if not (char.isprintable() or char in "\n\t\xa0")}
    return page.translate(hidden) if hidden else page


def key_view(status: int = 200, code: str = "") -> View:
    """The field has no name, so without the script the key goes nowhere."""
    heading = KEY_PROBLEMS.get(code, "Enter a team's key to see its requests, or the admin key to see all.")
    field = h.input("#key", type="password", autocomplete="off", required=True, autofocus=True)
    form = h.form("#key-form")[
        h.label(for_="key")["The key that its clients send, a viewer key, or the admin key"],
        h.div(".row")[field, h.button["Open"], h.button(".quiet", type="reset")["Forget the key"]],
    ]
    advice = note("It stays in this tab until you close it, and goes only to this proxy.")
    scriptless = h.noscript[note("Entering a key needs JavaScript.")]
    return View("Key", [h.h1[heading], card("Key", form, advice, scriptless)], status)


def refused_key(address: Address) -> h.Element:
    """For a key that is none of ours, where the page opens without one."""
    return h.p(".notice.bad", role="alert")[
        f"{KEY_PROBLEMS['unknown_key']} It opens nothing but the recorded text of requests that it sent. ",
        h.a(href=address.to(view="key"))["Enter another key, or forget it"],
    ]


def locked_teams(count: int, address: Address) -> h.Element:
    """Their names are not for everyone."""
    return h.p(".notice")[
        f"{plural(count, 'locked team')} {'is' if count == 1 else 'are'} left out. ",
        h.a(href=address.to(view="key"))["Enter a team's key, or the admin key for all"],
    ]


def problem_view(address: Address, status: int, heading: str, detail: str = "") -> View:
    return View("Problem", [h.h1[heading], h.p(".lead")[detail], h.p[h.a(href=address.to())["Start again"]]], status)
