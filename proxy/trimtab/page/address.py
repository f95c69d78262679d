"""The page's query string: what the reader chose, which every link carries on, and which view it is."""

from collections.abc import Mapping
from urllib.parse import urlencode

from trimtab.telemetry.record import RequestRecord

# `until` is the time that the reader chose. A pager's place is `before` or `page`, which no other link keeps.
CHOICES = ("team", "user", "since", "until", "sort")
_VIEW = ("view", "by", "request", "conversation", "of_team", "of_user", "only")


class Address:
    """Links are relative, so they keep the team's path and any gateway's prefix."""

    def __init__(self, asked: Mapping[str, str]) -> None:
        self._asked = asked

    def __getitem__(self, name: str) -> str:
        return self._asked.get(name, "")

    def __contains__(self, name: str) -> bool:
        return name in self._asked

    @property
    def choices(self) -> dict[str, str]:
        return {name: self[name] for name in CHOICES if self[name]}

    @property
    def conversation_filter(self) -> str | None:
        """On a list of requests and on a request, a conversation is a filter. Elsewhere it is the view."""
        return (self["conversation"] or None) if self["view"] == "requests" or "request" in self else None

    def to(self, **view: str | None) -> str:
        """Another view. None removes a choice."""
        parameters = {name: value for name, value in (self.choices | view).items() if value is not None}
        return "?" + urlencode(parameters, errors="replace")

    def changed(self, **changes: str | None) -> str:
        """This view, from its first page."""
        return self.to(**{name: self[name] for name in _VIEW if name in self} | changes)

    def request(self, entry: RequestRecord) -> str:
        return self.to(request=entry.id, conversation=self.conversation_filter)

    def conversation(self, team: str, user: str, name: str) -> str:
        """Its team and user are not the filters of those names, or opening it would narrow every later view."""
        return self.to(conversation=name, of_team=team, of_user=user)

    def at(self, **more: str) -> "Address":
        return Address({**self._asked, **more})
