import numpy as np
import pytest

from ebshrink.wording.numbers import POINTS, Units, rounded


@pytest.mark.parametrize(
    ("value", "step", "text"),
    [
        (0.26666, 0.004, "0.267"),
        (-0.0001, 0.01, "0.00"),
        (1e9 + 0.52, 0.1, "1,000,000,000.5"),
        (-1.234e-100, 1e-102, "−1.23e−100"),
        (2.5e100, 1e99, "2.5e100"),
        (np.inf, 1, "∞"),
        (np.nan, 1, ""),
    ],
)
def test_numbers_keep_the_digits_that_matter(value, step, text):
    assert rounded(value, step) == text


def test_units_write_shares_and_their_changes():
    share = Units(0.001, 100, "%")
    assert (share(0.03), share.between(0.02, 0.041), share.between(0.1, 0.1)) == ("3.0%", "2.0% to 4.1%", "")
    assert [share.changes(x) for x in (0.012, -0.012, 1e-9)] == [f"{x}{POINTS}" for x in ("+1.2", "−1.2", "0.0")]
