"""A team's policy for each model, and which team a request belongs to."""

import re
from collections.abc import Iterable, Mapping

from trimtab.conversation.cache import BoundedCache
from trimtab.policy.globs import matches
from trimtab.policy.keys import Settings, apply
from trimtab.policy.schema import Policy
from trimtab.policy.source import hash_key

DEFAULT = "default"
LONGEST_MODEL_NAME = 512

_CACHE_BYTES = 256 * 1024
_POLICY_BYTES = 1000


class TeamError(Exception):
    """A refusal that is safe to show: it repeats nothing that the client sent, and names no other team."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message


class Team:
    def __init__(self, name: str, policy: Policy, models: Iterable[tuple[str, Settings]] = ()) -> None:
        self.name = name
        self.policy = policy
        self.key_hashes = (*policy.api_keys_sha256, *policy.viewer_keys_sha256)
        self.models = tuple(sorted(models, key=lambda entry: _specificity(entry[0])))
        # The team's own first, then those of its models. None stands for `--upstream`.
        named = (apply(policy, settings).upstream for _, settings in self.models)
        self.upstreams = tuple(dict.fromkeys([policy.upstream, *named]))
        self._by_model: BoundedCache[str, Policy] = BoundedCache(_CACHE_BYTES)

    def policy_for(self, model: str) -> Policy:
        """Every matching override applies. Where two set one key, the more specific glob wins, then the later."""
        if not self.models or len(model) > LONGEST_MODEL_NAME:
            return self.policy
        policy = self._by_model.get(model)
        if policy is None:
            policy = self.policy
            # Ollama takes `llama3` and `llama3:latest` for the same model.
            short = model.removesuffix(":latest")
            spellings = (model,) if ":" in short else (short, f"{short}:latest")
            for glob, settings in self.models:
                if any(matches(spelling, (glob,)) for spelling in spellings):
                    policy = apply(policy, settings)
            self._by_model.put(model, policy, _POLICY_BYTES + 4 * len(model))
        return policy


def _specificity(glob: str) -> tuple[bool, int]:
    literal = re.sub(r"[*?]|\[[^\[\]]*\]", "", glob)
    return literal == glob, len(literal)


class Teams:
    """One snapshot of the folder. `broken` maps each team whose file is broken to the hashes that it seems to list."""

    def __init__(self, teams: Iterable[Team], broken: Mapping[str, frozenset[str]] | None = None) -> None:
        self._teams = {DEFAULT: Team(DEFAULT, Policy())} | {team.name: team for team in teams}
        self._owners = {digest: team for team in self._teams.values() for digest in team.policy.api_keys_sha256}
        self._viewed = {digest: team for team in self._teams.values() for digest in team.policy.viewer_keys_sha256}
        self._broken = dict(broken or {})
        self.names = tuple(sorted(self._teams))

    def get(self, name: str) -> Team | None:
        return self._teams.get(name)

    def forcing(self, settings: Settings) -> "Teams":
        """The same teams, with these keys set for every model."""
        teams = (
            Team(team.name, apply(team.policy, settings), [(glob, {**own, **settings}) for glob, own in team.models])
            for team in self._teams.values()
        )
        return Teams(teams, self._broken)

    def named(self, name: str | None) -> Team:
        """The team of this name, whatever keys it asks for. Raises TeamError."""
        if team := self._teams.get(name or DEFAULT):
            return team
        if name in self._broken:
            raise _unavailable()
        raise TeamError(404, "team_not_found", "No team has this name. Check /t/<team>/ or X-Trimtab-Team.")

    def viewed_with(self, named: str | None, key: str) -> Team | None:
        """The team whose viewer's key this is, if it is one. Raises TeamError."""
        team = self._viewed.get(hash_key(key)) if self._viewed else None
        if team and named and self.named(named) is not team:
            raise _wrong_team()
        return team

    def choose(self, named: str | None, api_key: str | None) -> Team:
        digest = hash_key(api_key) if api_key else None
        owner = self._owners.get(digest) if digest else None
        name = named or (owner.name if owner else DEFAULT)
        team = self.named(name)
        if owner is team:
            return team
        if owner:
            raise _wrong_team()
        if any(digest in claimed for other, claimed in self._broken.items() if other != name):
            raise _unavailable()
        if not team.policy.api_keys_sha256:
            return team
        if digest:
            raise TeamError(401, "invalid_api_key", "This API key is not one of the team's keys.")
        raise TeamError(401, "missing_api_key", "This team needs an API key. Send it as 'Authorization: Bearer KEY'.")


def _wrong_team() -> TeamError:
    return TeamError(403, "wrong_team", "This API key belongs to another team than the one that was named.")


def _unavailable() -> TeamError:
    message = "This team's policy file has an error and is not loaded. The proxy's log and `trimtab check` name it."
    return TeamError(403, "team_unavailable", message)
