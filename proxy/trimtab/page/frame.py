"""What surrounds every view: the head, the bar at the top, the form for a key, and the headers."""

import base64
import hashlib
from importlib.resources import files

from trimtab.page.axes import CHART_STYLE
from trimtab.page.markup import Html, query, tag
from trimtab.page.parts import View, card, note

_STATIC = files(__package__) / "static"
_STYLE = Html(CHART_STYLE + (_STATIC / "page.css").read_text(encoding="utf-8"))
_SCRIPT = Html((_STATIC / "page.js").read_text(encoding="utf-8"))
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


def document(view: View) -> str:
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{view.title} · trimtab"),
        tag("link", rel="icon", href="data:,"),  # or the browser would ask the upstream for one
        tag("style", _STYLE),
        tag("script", _SCRIPT),
    ]
    logo = tag("svg", tag("path", d=_LOGO), viewBox="0 0 24 24", aria_hidden="true")
    find = tag("input", type="search", name="find", placeholder="Request, conversation or user", aria_label="Find")
    links = [
        tag("a", "Requests", href=query(view="requests")),
        tag("a", "Key", href=query(view="key")),
    ]
    bar = tag("header", tag("a.brand", logo, "trimtab", href="?"), tag("nav", links), tag("form", find, role="search"))
    body = [tag("a.skip", "Skip to the content", href="#content"), bar, tag("main", view.body, id="content")]
    return "<!doctype html>" + tag("html", tag("head", head), tag("body", body), lang="en")


def key_view(status: int = 200, code: str = "") -> View:
    """The field has no name, so without the script the key goes nowhere."""
    heading = KEY_PROBLEMS.get(code, "Enter a team's API key to see its requests.")
    field = tag("input", id="key", type="password", autocomplete="off", required=True, autofocus=True)
    form = tag(
        "form",
        tag("label", "The key that its clients send", for_="key"),
        tag("div.row", field, tag("button", "Open"), tag("button.quiet", "Forget the key", type="reset")),
        id="key-form",
    )
    advice = note("It stays in this tab until you close it, and goes only to this proxy.")
    scriptless = tag("noscript", note("Entering a key needs JavaScript."))
    return View("Key", [tag("h1", heading), card("API key", form, advice, scriptless)], status)


def problem_view(status: int, heading: str, detail: str = "") -> View:
    return View(
        "Problem", [tag("h1", heading), tag("p.lead", detail), tag("p", tag("a", "Start again", href="?"))], status
    )
