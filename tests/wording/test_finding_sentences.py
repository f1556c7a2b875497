import pytest

from ebshrink.wording import findings, trust
from ebshrink.wording.names import Noun


@pytest.mark.parametrize(
    ("counts", "tested", "words"),
    [
        ({1: 2, -1: 1}, 9, "2 of 9 shops are clearly above their target, and 1 is clearly below."),
        ({1: 0, -1: 1}, 9, "1 of 9 shops is clearly below its target, and none is clearly above."),
        ({1: 0, -1: 0}, 8, "No shop that was tested is clearly above or below its target."),
        ({1: 0, -1: 0}, 0, "No shop could be tested."),
    ],
)
def test_the_headline_agrees_with_its_counts(counts, tested, words):
    assert findings.headline(Noun("shop", "shops"), "", counts, tested, 9, "its target", "their target") == words


def test_methods_that_stay_raw_in_the_same_strata_share_a_sentence():
    assert trust.methods_left_raw({"auto": 3, "js": 1, "js+": 1, "eb": 0}, strata=3) == [
        "For want of data, the estimates of auto stay raw throughout.",
        "For want of data, the estimates of js and js+ stay raw in 1 of the 3 strata.",
    ]
