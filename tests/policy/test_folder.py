import hashlib
import os
import shutil
from types import SimpleNamespace

import pytest

from trimtab.policy.folder import PolicyFolder
from trimtab.policy.presets import preset
from trimtab.policy.problems import PolicyError
from trimtab.policy.schema import Policy
from trimtab.policy.teams import TeamError


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """A test may replace `sleep` to act while the folder waits for a change to settle."""
    fake = SimpleNamespace(sleep=lambda seconds: None)
    monkeypatch.setattr("trimtab.policy.folder.time", fake)
    return fake


@pytest.fixture
def write(tmp_path):
    def write(**files):
        for name, text in files.items():
            (tmp_path / f"{name}.yaml").write_text(text)
        return tmp_path

    return write


def keys(*raw):
    return "api_keys_sha256:\n" + "".join(f"  - {hashlib.sha256(key.encode()).hexdigest()}\n" for key in raw)


def outcome(folder, named, key):
    try:
        return folder.teams.choose(named, key).name
    except TeamError as error:
        return error.code


def test_with_no_folder_only_the_default_team_exists():
    folder = PolicyFolder(None)
    assert folder.teams.names == ("default",)
    assert folder.teams.get("default").policy == Policy()
    assert not folder.refresh()


def test_which_files_are_teams(tmp_path):
    for name in ["a.yaml", "b.yml", "C.YAML", ".a.yaml.swp", ".#a.yaml", "#a.yaml#", "a.yaml~", "a.yaml.bak", "x.md"]:
        (tmp_path / name).write_text("mode: shadow")
    teams = PolicyFolder(tmp_path).teams
    assert teams.names == ("C", "a", "b", "default")
    assert teams.get("default").policy == preset("balanced")


def test_a_first_load_lists_the_problems_of_every_file(write):
    path = write(a="\nmode: x", b="toolz: {}", c="")
    (path / "c.yml").write_text("")
    os.mkfifo(path / "d.yaml")
    with pytest.raises(PolicyError) as caught:
        PolicyFolder(path)
    places = [line.removeprefix(f"{path}/").split(": ")[0] for line in str(caught.value).splitlines()]
    assert places == ["a.yaml:2", "b.yaml:1", "c.yml:1", "d.yaml"]


def test_the_path_must_be_a_folder(write):
    with pytest.raises(PolicyError, match="No such file"):
        PolicyFolder(write() / "missing")
    with pytest.raises(PolicyError, match="give the folder"):
        PolicyFolder(write(a="") / "a.yaml")


@pytest.mark.parametrize("parent", ["base", "base.yaml", "./base.yaml"])
def test_extending_a_file_inherits_all_but_its_keys(write, parent):
    base = f"extends: off\n{keys('k')}tools: {{never: [a], always: [b]}}\nmodels: {{'q*': {{notes: {{top: 7}}}}}}"
    team = PolicyFolder(write(base=base, a=f"extends: {parent}\ntools: {{never: [c]}}")).teams.get("a")
    assert (team.policy.tools.max, team.policy.tools.always, team.policy.tools.never) == ("off", ("b",), ("c",))
    assert team.policy.api_keys_sha256 == ()
    assert team.policy_for("qwen").notes.top == 7


def test_a_team_inherits_from_default_only_if_it_says_so(write):
    teams = PolicyFolder(write(default="mode: shadow", a="", b="extends: default")).teams
    assert [teams.get(name).policy.mode for name in "ab"] == ["enforce", "shadow"]


def test_a_team_may_share_its_name_with_a_preset(write):
    assert PolicyFolder(write(lossless="extends: lossless")).teams.get("lossless").policy == preset("lossless")


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({"a": "extends: a"}, "a.yaml:1: extends: goes round in a circle: a -> a"),
        ({"a": "extends: b", "b": "extends: a"}, "a -> b -> a"),
        ({"a": "\nextends: agressive"}, "a.yaml:2: .*did you mean `aggressive`"),
        ({"a": "extends: ../b.yaml", "b": ""}, "not a path"),
        ({"a": "extends: b", "b": "mode: x"}, "'b' has an error of its own"),
        ({f"t{n:02}": f"extends: t{n + 1:02}" for n in range(40)}, "more than 16 files"),
        ({"a": keys("k"), "b": keys("k")}, "a.yaml:1: .*'b' lists the same key"),
        ({"a": "guard: {reserve: 4k}\nmodels:\n  m*:\n    guard: {window: 2k}"}, "a.yaml:4: .*leaves no room"),
    ],
)
def test_problems_that_span_files_or_keys(write, files, says):
    with pytest.raises(PolicyError, match=says):
        PolicyFolder(write(**files))


def test_edits_additions_and_removals_apply(write):
    folder = PolicyFolder(write(base="notes: {top: 1}", heir="extends: base", gone=""))
    old, status = folder.teams, (write() / "base.yaml").stat()
    assert not folder.refresh()
    assert folder.teams is old
    (write(base="notes: {top: 2}", new="") / "gone.yaml").unlink()
    os.utime(write() / "base.yaml", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert folder.refresh()
    assert folder.teams.names == ("base", "default", "heir", "new")
    assert (old.get("heir").policy.notes.top, folder.teams.get("heir").policy.notes.top) == (1, 2)


def test_a_broken_file_keeps_its_last_good_policy_and_holds_up_no_other(write):
    folder = PolicyFolder(write(a="mode: shadow", b="extends: a"))
    write(a="mode: [", b="extends: a\nusage: received")
    assert folder.refresh()
    assert list(folder.problems) == ["a"]
    assert "a.yaml:1: not valid YAML" in folder.problems["a"]
    assert folder.teams.get("a").policy == Policy(mode="shadow")
    assert folder.teams.get("b").policy == Policy(mode="shadow", usage="received")
    assert not folder.refresh()
    write(a="mode: enforce")
    assert folder.refresh()
    assert (folder.problems, folder.teams.get("b").policy.mode) == ({}, "enforce")


@pytest.mark.parametrize("text", [keys("k") + "mode: x", "[{" + keys("k"), "api_keys_sha256:\n- k\n"])
def test_a_new_broken_team_does_not_fall_through_to_another(write, text):
    folder = PolicyFolder(write(public=""))
    write(new=text)
    folder.refresh()
    for named, key in [("new", None), ("new", "k"), (None, "k"), ("public", "k")]:
        assert outcome(folder, named, key) == "team_unavailable"
    assert outcome(folder, None, "other") == outcome(folder, None, None) == "default"


def test_a_key_added_by_a_broken_edit_reaches_nothing(write):
    folder = PolicyFolder(write(a=keys("old")))
    write(a=keys("old", "new") + "mode: x")
    folder.refresh()
    assert [outcome(folder, None, key) for key in ("old", "new")] == ["a", "team_unavailable"]


def test_a_key_stays_with_its_team_until_that_team_gives_it_up(write):
    folder = PolicyFolder(write(z=keys("k")))
    write(a=keys("k"))
    folder.refresh()
    assert (outcome(folder, None, "k"), list(folder.problems)) == ("z", ["a"])
    write(z=keys("other"))
    folder.refresh()
    assert (outcome(folder, None, "k"), folder.problems) == ("a", {})


def test_a_file_cut_at_any_byte_never_opens_its_team(write):
    text = f"extends: lossless\n{keys('k')}mode: shadow\n"
    folder = PolicyFolder(write(a=text))
    for length in range(len(text)):
        write(a=text[:length])
        folder.refresh()
        assert (outcome(folder, "a", None), outcome(folder, None, "k")) == ("missing_api_key", "a")
    write(a="api_keys_sha256: []")
    folder.refresh()
    assert outcome(folder, "a", None) == "a"


def test_removing_a_locked_default_file_does_not_open_the_proxy(write):
    folder = PolicyFolder(write(default=keys("k")))
    (write() / "default.yaml").unlink()
    folder.refresh()
    assert (outcome(folder, None, None), list(folder.problems)) == ("missing_api_key", ["default"])


def test_a_file_in_the_middle_of_a_save_waits_and_others_do_not(write, clock):
    folder = PolicyFolder(write(a="mode: shadow", b=""))
    (write(b="usage: received") / "a.yaml").unlink()
    clock.sleep = lambda seconds: write(a="mode: shadow\nusage: received")
    folder.refresh()
    assert [folder.teams.get(name).policy for name in "ab"] == [Policy(mode="shadow"), Policy(usage="received")]
    folder.refresh()
    assert folder.teams.get("a").policy == Policy(mode="shadow", usage="received")


def test_a_configmap_swap_applies(tmp_path):
    def publish(version, text):
        (tmp_path / version).mkdir()
        (tmp_path / version / "a.yaml").write_text(text)
        (tmp_path / "..data_tmp").symlink_to(version)
        (tmp_path / "..data_tmp").replace(tmp_path / "..data")

    publish("..1", "notes: {top: 1}")
    (tmp_path / "a.yaml").symlink_to("..data/a.yaml")
    folder = PolicyFolder(tmp_path)
    publish("..2", "notes: {top: 2}")
    shutil.rmtree(tmp_path / "..1")
    assert folder.refresh()
    assert (folder.teams.names, folder.teams.get("a").policy.notes.top) == (("a", "default"), 2)


def test_a_folder_that_vanishes_keeps_its_teams(write):
    path = write(a=keys("k"))
    folder = PolicyFolder(path)
    shutil.rmtree(path)
    assert folder.refresh()
    assert not folder.refresh()
    assert outcome(folder, None, "k") == "a"
    assert "cannot read the policy folder" in folder.problems["a"]
    path.mkdir()
    write(a=keys("k"))
    assert folder.refresh()
    assert folder.problems == {}


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({"a": "viewer_keys_sha256: [%s]", "b": "api_keys_sha256: [%s]"}, "a key selects one team"),
        ({"a": "viewer_keys_sha256: [%s]\napi_keys_sha256: [%s]"}, "keep it in one"),
    ],
)
def test_a_viewers_key_has_one_team_and_one_role(tmp_path, files, says):
    for name, text in files.items():
        (tmp_path / f"{name}.yaml").write_text(text.replace("%s", "1" * 64))
    with pytest.raises(PolicyError, match=says):
        PolicyFolder(tmp_path)


def test_a_viewers_key_is_not_inherited(tmp_path):
    (tmp_path / "a.yaml").write_text(f"viewer_keys_sha256: [{'1' * 64}]")
    (tmp_path / "b.yaml").write_text("extends: a")
    assert PolicyFolder(tmp_path).teams.get("b").key_hashes == ()
