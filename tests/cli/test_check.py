import hashlib
import json

import pytest

from trimtab.cli.main import main


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.delenv("TRIMTAB_POLICIES", raising=False)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "base.yml").write_text("mode: shadow\n")
    (tmp_path / "bot.yaml").write_text("extends: base\n")
    return tmp_path


def test_a_good_folder(folder, capsys):
    assert main(["check", "."]) == 0
    assert "bot.yaml: ok (team bot, shadow, open)" in capsys.readouterr().out


def test_a_typo_names_the_file_the_line_and_the_nearest_key(folder, capsys):
    (folder / "bad.yaml").write_text("mode: shadow\nresults:\n  keep_lats: 3\n")
    assert main(["check", "."]) == 1
    assert capsys.readouterr().err == "bad.yaml:3: results: unknown key 'keep_lats'; did you mean `keep_last`?\n"


def test_one_file_may_extend_a_neighbour_and_answers_only_for_itself(folder, capsys):
    (folder / "bad.yaml").write_text("[")
    assert main(["check", "bot.yaml"]) == 0
    assert capsys.readouterr() == ("bot.yaml: ok (team bot, shadow, open)\n", "")
    assert main(["check", "bot.yaml", "bad.yaml"]) == 1


@pytest.mark.parametrize(("words", "says"), [([], "name a policy"), (["nope"], "no such"), (["empty"], "no .yaml")])
def test_checking_nothing_is_not_a_pass(folder, capsys, words, says):
    (folder / "empty").mkdir()
    assert main(["check", *words]) == 1
    assert says in capsys.readouterr().err


def test_the_folder_may_come_from_the_environment(folder, monkeypatch, capsys):
    monkeypatch.setenv("TRIMTAB_POLICIES", str(folder))
    assert main(["check"]) == 0
    assert "team bot" in capsys.readouterr().out


def test_the_schema_is_printed(capsys):
    assert main(["check", "--schema"]) == 0
    assert "window" in json.loads(capsys.readouterr().out)["definitions"]["guard"]["properties"]


def test_the_hash_of_an_unset_key_is_a_mistake(tmp_path, capsys):
    (tmp_path / "web.yaml").write_text(f"api_keys_sha256: [{hashlib.sha256().hexdigest()}]")
    assert main(["check", str(tmp_path)]) == 1
    assert "empty text" in "".join(capsys.readouterr())


def test_a_rollout_is_shown_and_so_is_one_that_has_no_effect(folder, capsys):
    (folder / "live.yaml").write_text("rollout: 0.1")
    (folder / "stuck.yaml").write_text("extends: base\nrollout: 0.1")
    assert main(["check", "."]) == 0
    printed = capsys.readouterr().out
    assert "team live, enforce for 10% of conversations" in printed and "team stuck, shadow for all" in printed


def test_a_policy_that_was_saved_as_text_is_named(folder, capsys):
    (folder / "default.yaml.txt").write_text("mode: shadow")
    assert main(["check", "."]) == 0
    assert "default.yaml.txt: not read" in capsys.readouterr().err


def test_with_no_command_the_commands_are_listed(capsys):
    with pytest.raises(SystemExit):
        main([])
    assert "validate policy files" in capsys.readouterr().out
