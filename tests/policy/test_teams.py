import hashlib

import pytest

from trimtab.policy.globs import matches
from trimtab.policy.schema import Policy
from trimtab.policy.teams import Team, TeamError, Teams


def locked(name, key):
    return Team(name, Policy(api_keys_sha256=(hashlib.sha256(key.encode()).hexdigest(),)))


TEAMS = Teams([locked("alpha", "sk-a"), locked("beta", "sk-b"), Team("public", Policy())])


@pytest.mark.parametrize(
    ("named", "key", "team"),
    [
        (None, None, "default"),
        ("", "", "default"),
        (None, "sk-other", "default"),
        (None, "\ud800", "default"),
        (None, "sk-a", "alpha"),
        ("alpha", "sk-a", "alpha"),
        ("public", None, "public"),
        ("public", "sk-other", "public"),
    ],
)
def test_choosing(named, key, team):
    assert TEAMS.choose(named, key).name == team


@pytest.mark.parametrize(
    ("named", "key", "status"),
    [
        ("alpha", None, 401),
        ("alpha", "sk-other", 401),
        ("alpha", TEAMS.get("alpha").policy.api_keys_sha256[0], 401),
        ("alpha", "sk-b", 403),
        ("public", "sk-a", 403),
        ("default", "sk-a", 403),
        ("alpah", None, 404),
        ("Alpha", "sk-a", 404),
    ],
)
def test_a_refusal_shows_no_key_and_no_team(named, key, status):
    with pytest.raises(TeamError) as caught:
        TEAMS.choose(named, key)
    assert caught.value.status == status
    assert not any(word in caught.value.message for word in ("sk-", "alpha", "beta", "public"))


def test_keys_on_the_default_team_shut_out_everyone_else():
    teams = Teams([locked("default", "sk-d"), locked("alpha", "sk-a")])
    assert [teams.choose(None, key).name for key in ("sk-d", "sk-a")] == ["default", "alpha"]
    for key, code in [(None, "missing_api_key"), ("sk-other", "invalid_api_key")]:
        with pytest.raises(TeamError) as caught:
            teams.choose(None, key)
        assert (caught.value.status, caught.value.code) == (401, code)


@pytest.mark.parametrize("order", [1, -1])
def test_the_most_specific_glob_wins_in_any_order(order):
    window = ("guard", "window")
    models = [("qwen3:8b", {window: 3}), ("qwen*", {window: 2}), ("*", {window: 1, ("usage",): "received"})]
    team = Team("t", Policy(), models[::order])
    assert [team.policy_for(model).guard.window for model in ("llama", "qwen2", "qwen3:8b")] == [1, 2, 3]
    assert team.policy_for("qwen3:8b").usage == "received"
    assert team.policy == team.policy_for("q" * 1_000_000) == Policy()


@pytest.mark.parametrize("written", ["llama3", "llama3:latest"])
def test_the_latest_tag_is_optional(written):
    team = Team("t", Policy(), [(written, {("mode",): "shadow"})])
    modes = [team.policy_for(model).mode for model in ("llama3", "llama3:latest", "llama3:70b")]
    assert modes == ["shadow", "shadow", "enforce"]


@pytest.mark.parametrize(
    ("name", "glob", "expected"),
    [
        ("org/qwen:7b", "*qwen*", True),
        ("read_file", "read", False),
        ("Read", "read*", False),
        ("model[1m]", "model[1m]", True),
        ("v2", "v[1-3]", True),
        ("a" * 5000, "*a" * 30 + "b", False),
    ],
    ids=lambda value: str(value)[:12],
)
def test_globs(name, glob, expected):
    assert matches(name, (glob,)) is expected
