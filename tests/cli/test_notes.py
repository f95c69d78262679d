import json

import pytest

from tests.support.stores import store_url
from trimtab.cli.main import main

__all__ = ["store_url"]


@pytest.fixture
def notes(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("TRIMTAB_STORE", f"sqlite://{tmp_path}/store.db")
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        assert main(["notes", *words]) == status
        out, run.err = capsys.readouterr()
        return out

    run.stored = lambda *words: [json.loads(line) for line in run("export", *words).splitlines()]
    run.texts = lambda *words: sorted(note["text"] for note in run.stored(*words))
    return run


def test_add_search_list_and_remove(notes):
    note_id = notes("add", "The database port is 5433. Ask ann@example.com \x1b[2J").strip()
    assert notes.err == "masked: e-mail address\n"
    notes("--user", "bob", "add", "Lunch is at noon.")
    assert notes("search", "which", "ports").startswith(note_id)
    assert "\x1b" not in notes("list") and "Lunch" not in notes("list")
    assert "[user bob] Lunch" in notes("list", "--all")
    notes("rm", note_id, "mistyped", status=1)
    assert "Nothing was deleted" in notes.err
    notes("rm", note_id)
    assert notes.texts() == ["Lunch is at noon."]


def test_export_round_trips_every_scope_and_field(notes, store_url, tmp_path):
    notes("add", "team\u2028wide \ud800 中文", "--tag", "a,b", "--source", "wiki", "--created", "2024-05-06")
    notes("add", "hers, password: x1", "--user", "ann", "--confidence", "0.25", "--key", "ann@example.com")
    for status in ("open", "done"):
        notes(
            "add", "step", "--conversation", "c", "--kind", "plan", "--key", "1", "--status", status, "--evidence", "e"
        )
    notes("export", "backup.jsonl")
    for _ in range(2):
        assert notes("import", "backup.jsonl", "--store", store_url, "--team", "copy") == "imported 3 notes\n"
    assert notes("export", "--store", store_url, "--team", "copy") == (tmp_path / "backup.jsonl").read_text()


@pytest.mark.parametrize("typo", [("--store", "sqlite:///./stoer.db"), ("--team", "defualt"), ("--user", "nobody")])
def test_a_typo_does_not_empty_a_backup(notes, tmp_path, typo):
    notes("add", "Lunch is at noon.", "--user", "ann")
    notes("export", "backup.jsonl")
    assert notes.err == "exported 1 note of team 'default'\n"
    notes("export", "backup.jsonl", *typo, status=1)
    assert "Lunch" in (tmp_path / "backup.jsonl").read_text()


@pytest.mark.parametrize("words", [("list",), ("search", "lunch"), ("rm", "1"), ("export",)])
def test_only_a_write_creates_a_store(notes, tmp_path, words):
    notes(*words, "--store", "sqlite:///./typo.db", status=1)
    assert f"no store at {tmp_path / 'typo.db'}" in notes.err
    assert not (tmp_path / "typo.db").exists()


def test_policies_allow_contacts_and_catch_a_mistyped_team(notes, tmp_path):
    (tmp_path / "policies").mkdir()
    (tmp_path / "policies/sales.yaml").write_text("notes: {allow_contacts: true}")
    notes("add", "ann@example.com", "--policies", "policies", "--team", "sales")
    assert notes.texts("--team", "sales") == ["ann@example.com"]
    notes("add", "x", "--policies", "policies", "--team", "slaes", status=1)
    assert "default, sales" in notes.err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": "cut', "not valid JSON"),
        (b'{"txt": "x"}', "did you mean 'text'"),
        (b'{"text": "x", "text": "y"}', "twice"),
        (b'{"text": "x", "id": "a"}', "has the id 'a' too"),
        (b'{"text": "x", "user": ["ann"]}', "'user' must be a string"),
        (b"[" * 100_000, "cannot be read"),
        ('{"text": "привет"}'.encode("cp1251"), "--encoding"),
        (b"\0\1\0\0", "binary"),
        (b'{"text": "x", "user_id": "ann"}', "did you mean 'user'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_import_names_the_line_and_changes_nothing(notes, tmp_path, line, cause):
    notes("add", "old", "--key", "k")
    (tmp_path / "in.jsonl").write_bytes(b'{"text": "new", "key": "k", "id": "a"}\n\n' + line + b"\n")
    notes("import", "in.jsonl", status=1)
    assert "in.jsonl:3: " in notes.err and cause in notes.err
    assert notes.texts() == ["old"]


LINES = '{"text": "café one"}\n{"text": "two"}\n'


@pytest.mark.parametrize(
    "data",
    [
        *(LINES.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be")),
        *(LINES.replace("\n", ending).encode() for ending in ("\r\n", "\r", "\n\n  ")),
        json.dumps([{"text": "café one"}, {"text": "two"}], indent=2).encode(),
        f"# exported\n```json\n{LINES}```\n".encode(),
        LINES.replace("}", ', "remarks": 1}').encode(),
        json.dumps({"notes": [{"text": "café one"}, {"text": "two"}]}).encode(),
    ],
    ids=lambda data: "",
)
def test_json_is_read_however_it_was_saved(notes, tmp_path, data):
    (tmp_path / "in.jsonl").write_bytes(data)
    notes("import", "in.jsonl")
    assert notes.texts() == ["café one", "two"]


def test_a_folder_is_split_by_heading_and_follows_its_files(notes, tmp_path):
    (tmp_path / "docs/.git").mkdir(parents=True)
    (tmp_path / "docs/.git/hidden.txt").write_text("hidden")
    (tmp_path / "docs/logo.png").write_bytes(b"\x89PNG\0")
    (tmp_path / "docs/rule.md").write_text("---\nkind: constraint\ntags: [no, ops]\ntitle: Rule\n---\nNever on Friday.")
    sentences = [f"Sentence number {number} says little." for number in range(2000)]
    guide = tmp_path / "docs/guide.md"
    guide.write_text(f"# Guide\n{' '.join(sentences)}\n## Empty\n## Refunds\n```\n# no heading\n```\nNine days.\n")
    notes("import", "docs")
    assert "logo.png: skipped" in notes.err
    texts = notes.texts()
    assert all(sentence in "\n".join(texts) for sentence in sentences) and max(map(len, texts)) < 1600
    assert {"Guide > Refunds\n```\n# no heading\n```\nNine days.", "Guide\nEmpty"} < set(texts)
    (rule,) = (note for note in notes.stored() if note["kind"] == "constraint")
    assert (rule["tags"], rule["source"]) == (["no", "ops"], "rule.md")
    guide.write_text("Refunds take ten days.")
    notes("import", "docs")
    assert notes.texts() == ["Refunds take ten days.", "title: Rule\nNever on Friday."]


def test_a_private_key_is_masked_before_a_cut_can_split_it(notes, tmp_path):
    key = "-----BEGIN PRIVATE" + " KEY-----\n" + "MIIEowIBAAKCAQEA\n" * 200 + "-----END PRIVATE KEY-----"
    (tmp_path / "setup.txt").write_text(f"Install this:\n{key}\nDone.")
    notes("import", "setup.txt")
    assert notes.texts() == ["Install this:\n[masked private key]\nDone."]


def test_an_import_names_the_file_and_line_of_what_it_masked(notes, tmp_path):
    key = "-----BEGIN PRIVATE" + " KEY-----\nMIIE\nowIB\n-----END PRIVATE KEY-----"
    (tmp_path / "a.md").write_text(f"---\nkind: fact\n---\n\nAsk ann@example.com\n{key}\n\npassword: hunter2\n\n")
    (tmp_path / "b.jsonl").write_text('{"text": "clean"}\n\n{"text": "x", "source": "bob@example.com"}\n')
    notes("import", "a.md", "b.jsonl")
    assert notes.err.splitlines() == [
        "a.md:5: masked: e-mail address",
        "a.md:6: masked: private key",
        "a.md:11: masked: password",
        "b.jsonl:3: masked: e-mail address",
    ]


def test_another_encoding_is_never_guessed_and_can_be_named(notes, tmp_path):
    (tmp_path / "in.jsonl").write_bytes(b"\r\n" + LINES.encode("cp1252"))
    notes("import", "in.jsonl", status=1)
    assert "in.jsonl:2: this is not utf-8 text" in notes.err and "--encoding cp1252" in notes.err
    notes("import", "in.jsonl", "--encoding", "cp1252")
    assert notes.texts() == ["café one", "two"]


TABLE = 'text,confidence,user,created\n"Café, ""open""\nlate",0.9,,2024-03-14\nShut on Sundays.,1,ann,2024-01-02\n'
TABLES = {
    "plain.csv": TABLE.encode(),
    "excel-utf-8.csv": TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
    "titled.csv": f"Our notes,,,\n,,,\n{TABLE},,,\n".replace("text,", " Text ,").encode(),
    "fenced.csv": f"```csv\n{TABLE}```\n".encode(),
    "american.csv": TABLE.replace("2024-03-14", "3/14/24")
    .replace("2024-01-02", "1/2/24")
    .replace("0.9", "90%")
    .encode(),
    "german.csv": 'sep=;\ntext;confidence;user;created\n"Café, ""open""\nlate";0,9;;14.03.2024\n'
    "Shut on Sundays.;1;ann;02.01.2024 00:00\n".encode(),
    "excel-unicode.txt": TABLE.replace(",", "\t").replace("é\t", "é,").encode("utf-16"),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_is_read_as_rows_however_it_was_saved(notes, tmp_path, name):
    (tmp_path / name).write_bytes(TABLES[name])
    notes("import", name)
    assert [(n["text"], n["confidence"], n["user"], n["created"][:10]) for n in notes.stored()] == [
        ("Shut on Sundays.", 1, "ann", "2024-01-02"),
        ('Café, "open"\nlate', 0.9, "", "2024-03-14"),
    ]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("name,price\nbun,2\n", "in.csv:1: a table of notes needs a header with a column `text`"),
        ("text,kind\nOne, two,fact\n", "in.csv:2: this row has more cells than the header"),
        ('text\n"One\nmore"\n"Two\n', "in.csv:4: a quoted cell is not closed"),
        ("text,users\nOne,ann\n", "did you mean 'user'"),
        ("text,user,User\nOne,ann,\n", "in.csv:1: two columns are named 'user'"),
        ("text,created\nOne,01/01/2024\nTwo,01/02/2024\n", "in.csv:3: the date '01/02/2024' could have its day"),
        ("text,created\nOne,45365\n", "in.csv:2: the date '45365' cannot be read"),
    ],
)
def test_a_table_that_could_be_misread_is_refused_by_name(notes, tmp_path, table, cause):
    (tmp_path / "in.csv").write_text(table)
    notes("import", "in.csv", status=1)
    assert cause in notes.err


def test_a_folder_gives_its_tables_of_notes_and_skips_its_data(notes, tmp_path):
    (folder := tmp_path / "wiki").mkdir()
    (folder / "facts.tsv").write_text("text\tkind\nOne, two.\tfact\n")
    (folder / "prices.csv").write_text("name,price\nbun,2\n")
    (folder / "fields.md").write_text("| text | kind |\n|---|---|\n")
    notes("import", "wiki")
    assert "prices.csv: skipped" in notes.err
    assert notes.texts() == ["One, two.", "| text | kind |\n|---|---|"]
