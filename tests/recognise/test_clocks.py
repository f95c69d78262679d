import pytest

from trimtab.recognise.clocks import without_clocks


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("It is Monday, 3 May 2027, 9:59 AM.", "It is Tue, 14 Jun 2027, 10:00 PM.", True),
        ("Now: 2027-05-03T09:59:01Z", "Now: 2027-05-04T10:00:00Z", True),
        ("cch=4fa2b; request req_01HZX3K9QW7T", "cch=beef0; request req_01JAB8M2ZZ4C", True),
        ("Session 550e8400-e29b-41d4-a716-446655440000", "Session c9bf9e57-1685-4c89-bafb-ff5af830be8a", True),
        ("You handle invoice_8.", "You handle invoice_9.", False),
        ("You may push.", "You never push.", False),
    ],
)
def test_system_prompts_are_the_same_but_for_what_changes_by_itself(one, other, same):
    assert (without_clocks(one) == without_clocks(other)) == same
