import pytest

from trimtab.policy.folder import PolicyFolder
from trimtab.policy.presets import PRESETS, SHIPPED, preset
from trimtab.policy.schema import Policy


def test_the_defaults_are_balanced():
    assert preset("balanced") == Policy()
    assert len({preset(name) for name in PRESETS}) == 4


def test_off_changes_nothing():
    off = preset("off")
    assert off.tools.max == off.results.keep_last == off.results.compact == "off"
    assert not (off.tools.slim or off.notes.enabled or off.own_tools)
    assert off.guard.on_overflow == "refuse"


def test_lossless_cuts_only_to_fit():
    policy = preset("lossless")
    assert (policy.results.compact, policy.results.keep_last, policy.tools.max) == ("lossless", "off", "off")
    assert (policy.tools.slim, policy.history.keep_last, policy.guard.on_overflow) == (True, "auto", "fit")


def test_aggressive_keeps_less_than_balanced():
    assert preset("aggressive").results.digest_share < preset("balanced").results.digest_share


def test_an_unknown_preset_is_told_the_known_ones():
    with pytest.raises(ValueError, match="lossless"):
        preset("../default")


def test_examples_are_teams_only_when_their_folder_is_named():
    assert PolicyFolder(SHIPPED).teams.names == ("default",)
    assert {"coding-agent", "local-model", "support-bot"} <= set(PolicyFolder(SHIPPED / "examples").teams.names)
