import pytest

from tests.support.folding import policy_of
from trimtab.engine.objections import unchanging, uncut
from trimtab.rewrite.stages.images import KEEP_IMAGES


@pytest.mark.parametrize(
    ("policy", "kept"),
    [("", KEEP_IMAGES), ("results: {keep_images: 7}", 7), ("results: {keep_images: off}", "off")],
)
def test_an_agents_own_compaction_gets_all_text_but_no_more_images_than_usual(policy, kept):
    results = uncut(policy_of(policy)).results
    assert (results.keep_last, results.keep_images) == ("off", kept)


def test_a_retry_without_our_changes_keeps_every_image():
    assert unchanging(policy_of("")).results.keep_images == "off"
