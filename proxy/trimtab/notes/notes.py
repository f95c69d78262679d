"""What a note is, who may see it, and how one is read from a user's JSON."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from enum import Enum, auto
from typing import Any

KINDS = ("fact", "constraint", "plan", "working", "example", "document", "episode")
CONFIDENT = 0.7
MODEL_SOURCE = "model"  # the source of what `context_remember` stores

MAX_TEXT_CHARS = 32_000
MAX_EVIDENCE_CHARS = 2_000
MAX_LABEL_CHARS = 500
MAX_TAGS = 32
NOTE_ID = re.compile(r"[A-Za-z0-9_.-]{1,64}")

DRAFT_FIELDS = ("text", "kind", "confidence", "source", "tags", "key", "status", "evidence", "created")
_DATES = ("created", "first_created", "expires")
_KIND_SPELLINGS = {kind: kind for kind in KINDS} | {
    "planstep": "plan",
    "step": "plan",
    "workingnote": "working",
    "note": "working",
    "doc": "document",
}
_LIKE_A_REFERENCE = re.compile(r"(ref)=(?=[\w-])", re.IGNORECASE)


class NoteError(Exception):
    """A note that cannot be stored. `status` is the HTTP status that says why."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.message = message


class Reach(Enum):
    OWN = auto()
    ANY_SENDER = auto()  # an admin who names a user or a conversation
    WHOLE_TEAM = auto()  # an admin who names neither


@dataclass(frozen=True, slots=True)
class Scope:
    """Who is asking. `lineage` holds the ids of the history's prefixes, each of which can own notes.

    Anyone can claim a `user` or a `conversation`. Only a key's holder can claim its `sender`, a digest of that key.
    """

    team: str
    user: str = ""
    conversation: str = ""
    lineage: frozenset[str] = frozenset()
    sender: str = ""
    reach: Reach = Reach.OWN


@dataclass(frozen=True, slots=True)
class Draft:
    """A note before it is stored. `created` is for knowledge that is older than its note."""

    text: str
    kind: str = "fact"
    confidence: float = 1.0
    source: str = ""
    tags: tuple[str, ...] = ()
    key: str = ""
    status: str = ""
    evidence: str = ""
    created: datetime | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Note:
    """`first_created` is the date of the first note under this key: an updated plan step keeps its place by it."""

    id: str
    text: str
    created: datetime
    kind: str = "fact"
    confidence: float = 1.0
    source: str = ""
    tags: tuple[str, ...] = ()
    key: str = ""
    status: str = ""
    evidence: str = ""
    user: str = ""
    conversation: str = ""
    automatic: bool = False
    first_created: datetime | None = None
    sender: str = ""  # of the request that an automatic note was made from
    expires: datetime | None = None

    @property
    def is_private(self) -> bool:
        """Whether it was made from a prompt, and no policy shared it: labels alone must then not open it."""
        return bool(self.sender) or (self.automatic and (self.source != MODEL_SOURCE or bool(self.conversation)))

    def as_json(self) -> dict[str, Any]:
        # Left out when empty: a person's note stays readable to a replica that does not know these.
        optional = {"sender": self.sender, "expires": self.expires and self.expires.isoformat()}
        return {
            "id": self.id,
            "text": self.text,
            "kind": self.kind,
            "confidence": self.confidence,
            "source": self.source,
            "tags": list(self.tags),
            "key": self.key,
            "status": self.status,
            "evidence": self.evidence,
            "user": self.user,
            "conversation": self.conversation,
            "automatic": self.automatic,
            "created": self.created.isoformat(),
            "first_created": self.first_created.isoformat() if self.first_created else None,
            **{name: value for name, value in optional.items() if value},
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Note":
        """The inverse of `as_json`, for data that trimtab wrote."""
        dates = {name: datetime.fromisoformat(data[name]) for name in _DATES if data.get(name)}
        fields: dict[str, Any] = {**data, **dates, "tags": tuple(data["tags"])}
        return cls(**fields)

    def rendered(self) -> str:
        """What the model reads. Later lines are indented, so that no text can pass for another note."""
        label = {"constraint": "Constraint: ", "plan": "Step: ", "example": "Example: "}.get(self.kind, "")
        status = f" [{self.status}]" if self.status else ""
        evidence = f" Evidence: {self.evidence}" if self.evidence else ""
        doubt = "unsure" if self.confidence < CONFIDENT else ""
        origin = ", ".join(filter(None, (self.created.date().isoformat(), self.source, doubt)))
        line = f"{label}{self.text}{status}{evidence} ({origin})"
        line = line.encode(errors="replace").decode()  # a file or a command line can put a lone surrogate in a note
        return _LIKE_A_REFERENCE.sub(r"\1:", "\n ".join(line.splitlines()))


@dataclass(frozen=True, slots=True)
class Saved:
    """`masked` names each kind of sensitive data that was taken out of the note."""

    note: Note
    masked: tuple[str, ...]


def current_time() -> datetime:
    """By the ledger's clock, so that an episode expires with its request."""
    return datetime.fromtimestamp(time.time(), UTC)


def parse_draft(data: object) -> Draft:
    """Null counts as absent. A `user` field is allowed and left to the caller, since it belongs to the scope."""
    if not isinstance(data, dict):
        raise NoteError(400, 'a note is a JSON object, such as {"text": "Deploys run on Tuesdays."}')
    fields = {name: value for name, value in data.items() if value is not None and name != "user"}
    for name in fields:
        if name not in DRAFT_FIELDS:
            close = get_close_matches(str(name)[:40].lower(), DRAFT_FIELDS, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"the fields are {', '.join(DRAFT_FIELDS)}"
            raise NoteError(400, f"a note has no field {str(name)[:40]!r}: {hint}")
    draft = Draft(
        text=_string(fields, "text"),
        kind=parse_kind(_string(fields, "kind") or "fact"),
        confidence=_confidence(fields.get("confidence", 1.0)),
        source=_string(fields, "source"),
        tags=_tags(fields.get("tags", [])),
        key=_string(fields, "key"),
        status=_string(fields, "status"),
        evidence=_string(fields, "evidence"),
        created=parse_date(fields["created"], "created") if "created" in fields else None,
    )
    check_size(draft)
    return draft


def parse_kind(spelling: str) -> str:
    kind = _KIND_SPELLINGS.get(re.sub(r"[\s_-]", "", spelling.lower()).removesuffix("s"))
    if kind is None:
        raise NoteError(400, f"'kind' must be one of {', '.join(KINDS)}")
    return kind


def parse_date(value: object, name: str, *, future: bool = False) -> datetime:
    """A date with no zone is in UTC."""
    try:
        date = datetime.fromisoformat(value.strip() if isinstance(value, str) else "")
        date = date.astimezone(UTC) if date.tzinfo else date.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise NoteError(400, f"{name!r} must be an ISO date, such as 2026-03-31 or 2026-03-31T09:30:00Z") from None
    if not future and date > datetime.now(UTC) + timedelta(days=1):
        raise NoteError(400, f"{name!r} is in the future, so the note would outrank every later one")
    return date


def check_size(draft: Draft) -> None:
    if not draft.text.strip():
        raise NoteError(400, "a note needs 'text'")
    if len(draft.tags) > MAX_TAGS:
        raise NoteError(413, f"a note has at most {MAX_TAGS} tags, and this one has {len(draft.tags)}")
    limits = [("text", draft.text, MAX_TEXT_CHARS), ("evidence", draft.evidence, MAX_EVIDENCE_CHARS)]
    limits += [(name, getattr(draft, name), MAX_LABEL_CHARS) for name in ("source", "key", "status")]
    limits += [("tags", tag, MAX_LABEL_CHARS) for tag in draft.tags]
    for name, value, limit in limits:
        if len(value) > limit:
            hint = "; `trimtab notes import` splits a long document" if name == "text" else ""
            raise NoteError(413, f"{name!r} has {len(value):,} characters, and the limit is {limit:,}{hint}")


def _string(fields: Mapping[str, object], name: str) -> str:
    value = fields.get(name, "")
    if name == "key" and type(value) is int:
        return str(value)
    if not isinstance(value, str):
        raise NoteError(400, f"{name!r} must be a string")
    return value.strip()


def _confidence(value: object) -> float:
    try:
        number = float(value) if isinstance(value, int | float | str) and not isinstance(value, bool) else -1
    except (ValueError, OverflowError):
        number = -1
    if not 0 <= number <= 1:
        raise NoteError(400, "'confidence' must be a number from 0 to 1")
    return number


def _tags(value: object) -> tuple[str, ...]:
    tags = value.split(",") if isinstance(value, str) else value
    if not isinstance(tags, list | tuple) or not all(isinstance(tag, str) for tag in tags):
        raise NoteError(400, "'tags' must be a list of strings")
    return tuple(dict.fromkeys(tag.strip() for tag in tags if tag.strip()))
