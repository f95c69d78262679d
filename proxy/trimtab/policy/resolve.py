"""Turns a folder's files into teams: follows `extends`, and keeps the last good team where a file is broken."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from trimtab.policy.keys import API_KEYS, VIEWER_KEYS, apply
from trimtab.policy.listing import SUFFIXES, Listing, team_name
from trimtab.policy.presets import PRESETS, preset
from trimtab.policy.problems import PolicyError, Problem, nearest, quote
from trimtab.policy.schema import Policy
from trimtab.policy.source import Source, claimed_keys, read_source
from trimtab.policy.teams import DEFAULT, Team, Teams
from trimtab.policy.values import NO

MAX_ANCESTORS = 16


@dataclass(frozen=True)
class Snapshot:
    listing: Listing = field(default_factory=dict)
    sources: Mapping[Path, Source] = field(default_factory=dict)
    good: Mapping[str, Team] = field(default_factory=dict)
    errors: Mapping[str, PolicyError] = field(default_factory=dict)
    teams: Teams = field(default_factory=lambda: Teams(()))


def resolve(listing: Listing, before: Snapshot) -> Snapshot:
    sources, errors = _read_sources(listing, before)
    named = {team_name(path): source for path, source in sources.items()}
    errors |= _lost_locks(named, errors, before)
    # A rejected file brings back its old keys and settings, which may in turn break another file.
    while True:
        good = {name: before.good[name] for name in errors if name in before.good}
        lineage = _Lineage({name: named[name] for name in named if name not in errors}, good, set(errors))
        rejected = lineage.resolve_all() or _shared_keys(good, named, before)
        if not rejected:
            break
        errors |= rejected
    claims: dict[str, frozenset[str]] = dict.fromkeys(errors, frozenset())
    for path, data in listing.items():
        if team_name(path) in errors and isinstance(data, bytes):
            claims[team_name(path)] |= claimed_keys(data)
    return Snapshot(listing, sources, good, errors, Teams(good.values(), claims))


def _read_sources(listing: Listing, before: Snapshot) -> tuple[dict[Path, Source], dict[str, PolicyError]]:
    sources: dict[Path, Source] = {}
    problems: dict[str, list[Problem]] = defaultdict(list)
    first: dict[str, Path] = {}
    for path, data in listing.items():
        name = team_name(path)
        if first.setdefault(name, path) != path:
            problems[name].append(Problem(str(path), 1, f"{first[name].name} is for the same team: keep one of them"))
        if not name.isprintable():
            problems[name].append(Problem(str(path), 0, "a team's name must be printable text: rename the file"))
        if isinstance(data, Problem):
            problems[name].append(data)
        elif path in before.sources and before.listing[path] == data:
            sources[path] = before.sources[path]
        else:
            try:
                sources[path] = read_source(str(path), data)
            except PolicyError as error:
                problems[name] += error.problems
    return sources, {name: PolicyError(found) for name, found in problems.items()}


def _lost_locks(named: Mapping[str, Source], errors: Mapping[str, object], before: Snapshot) -> dict[str, PolicyError]:
    """A file that is cut short can still be valid. It must not open a team that had keys."""
    message = "this team had API keys, and still needs them; to open it, write `api_keys_sha256: []`"
    lost = {}
    for name, team in before.good.items():
        source = named.get(name, Source("default.yaml") if name == DEFAULT else None)
        if team.policy.api_keys_sha256 and name not in errors and source and API_KEYS not in source.settings:
            lost[name] = source.error(message)
    return lost


def _shared_keys(good: Mapping[str, Team], named: Mapping[str, Source], before: Snapshot) -> dict[str, PolicyError]:
    """A key selects one team. The team that had it keeps it."""
    had = {(name, digest) for name, team in before.good.items() for digest in team.key_hashes}
    holders = defaultdict(list)
    for name, team in good.items():
        for digest in team.key_hashes:
            holders[digest].append(name)
    rejected = {}
    for digest, names in holders.items():
        for name in names:
            if (others := [other for other in names if other != name]) and (name, digest) not in had:
                path = API_KEYS if digest in good[name].policy.api_keys_sha256 else VIEWER_KEYS
                message = f"{path[0]}: team {quote(others[0])} lists the same key, and a key selects one team"
                rejected[name] = named[name].error(message, path)
    return rejected


class _Lineage:
    """Adds to `good` each source's team, parents first."""

    def __init__(self, sources: Mapping[str, Source], good: dict[str, Team], broken: set[str]) -> None:
        self._sources = sources
        self._good = good
        self._files = {*sources, *broken}
        self._errors: dict[str, PolicyError] = {}

    def resolve_all(self) -> dict[str, PolicyError]:
        for name in self._sources:
            self._team(name, ())
        return self._errors

    def _team(self, name: str, heirs: tuple[str, ...]) -> Team | None:
        if name in self._sources and name not in self._good and name not in self._errors:
            source = self._sources[name]
            try:
                if parent := self._parent(source, (*heirs, name)):
                    self._good[name] = _extend(name, parent, source)
            except PolicyError as error:
                self._errors[name] = error
        return self._good.get(name)

    def _parent(self, source: Source, chain: tuple[str, ...]) -> Team | None:
        """None when an ancestor was rejected just now: the next round knows whether it has a last good policy."""
        word, at = source.extends, ("extends",)
        if (name := "off" if word.lower() in NO else word.lower()) in PRESETS:
            return Team(name, preset(name))
        name = team_name(Path(word)) if word.lower().endswith(SUFFIXES) else word
        if "/" in word.removeprefix("./") or "\\" in word:
            raise source.error("extends: give a name, not a path; the file must be in the same folder", at)
        if name in chain:
            circle = " -> ".join((*chain[chain.index(name) :], name))
            raise source.error(f"extends: goes round in a circle: {circle}", at)
        if len(chain) > MAX_ANCESTORS:
            raise source.error(f"extends: more than {MAX_ANCESTORS} files extend one another", at)
        if name in self._files:
            if (parent := self._team(name, chain)) or name in self._sources:
                return parent
            raise source.error(f"extends: {quote(name)} has an error of its own", at)
        if name == DEFAULT:
            return Team(name, Policy())
        close = nearest(name, [*PRESETS, *sorted(self._files - set(chain))])
        hint = f"did you mean `{close}`?" if close else f"the presets are {', '.join(PRESETS)}"
        raise source.error(f"extends: no preset or file in this folder is named {quote(word)}; {hint}", at)


def _extend(name: str, parent: Team, source: Source) -> Team:
    policy = apply(parent.policy, {API_KEYS: (), VIEWER_KEYS: (), **source.settings})
    if set(policy.viewer_keys_sha256) & set(policy.api_keys_sha256):
        raise source.error("viewer_keys_sha256: one of these is in api_keys_sha256 too; keep it in one", VIEWER_KEYS)
    team = Team(name, policy, (*parent.models, *source.models.items()))
    places = [((), policy)] + [(("models", glob), team.policy_for(glob)) for glob, _ in team.models]
    for place, resolved in places:
        window, reserve = resolved.guard.window, resolved.guard.reserve
        if isinstance(window, int) and isinstance(reserve, int) and reserve >= window:
            guard = (*place, "guard")
            message = f"{'.'.join(guard)}: a reserve of {reserve:,} leaves no room in a window of {window:,}"
            raise source.error(message, (*guard, "reserve"), (*guard, "window"), ("guard",))
    return team
