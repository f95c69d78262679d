import pytest

from trimtab.recognise.notices import is_unchanged_notice


@pytest.mark.parametrize(
    ("text", "is_notice"),
    [
        ("File unchanged since last read.", True),
        ("[File src/a.py unchanged since last read in this session]", True),
        ("a.py has not been modified since you read it.", True),
        ("[unchanged]", True),
        ("Datei unverändert.", True),
        ("state: unchanged", False),
        ("Prices are unchanged since May; see the file above.", False),
        ("Deploy finished. No changes to the config file.", False),
        ("12\t    if file.unchanged:\n13\t        return", False),
    ],
)
def test_a_notice_is_about_the_file_or_an_earlier_read(text, is_notice):
    assert is_unchanged_notice(text) == is_notice
