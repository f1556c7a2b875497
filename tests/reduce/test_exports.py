"""Tables in the forms that people publish. Text is read both in memory and streamed."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ebshrink.errors import InputError
from ebshrink.notes import Note
from ebshrink.wording.sentence import sentence
from tests.engines import group_notes

EXPORTS = Path(__file__).parents[1] / "cases" / "exports"


@pytest.fixture
def export(read, text_file):
    def read_export(name, **options):
        found = read(text_file((EXPORTS / name).read_bytes(), name), **options)
        assert all(sentence(note).endswith(".") for note in found.notes)
        return found

    return read_export


def test_suppressed_cells_are_no_data(export):
    found = export("suppressed_cells.csv")
    assert_array_equal(found.groups.size, [160, 0, 75, 0, 240, 0, 0, 0, 131, 198])
    assert Note("markers", markers=["**", "-", "Not Available", "Suppressed", "Too Few to Report", "s"]) in found.notes


def test_a_traded_player_is_counted_once_and_the_league_average_not_at_all(export):
    found = export("traded_tot.csv", group="Name")
    assert found.labels["Name"].tolist() == ["Alder", "Birch", "Cedar", "Damson", "Elm", "Fir", "Gorse"]
    assert (found.groups.count[1], found.groups.size[1]) == (70, 200)
    assert Note("totals_left_out", rows=2, unit="row", labels=["LgAvg per 600 PA"]) in found.notes
    assert export("traded_tot.csv").labels.query("Name == 'Birch'")["Tm"].tolist() == ["EAS", "WES"]


def test_declared_totals_are_left_out_and_conversions_may_be_fractions(export):
    clicks = export("ads_total_rows.csv", group="Campaign", successes="Clicks", trials="Impr.")
    assert_array_equal(clicks.groups.size, [1200, 300, 4000, 90, 2500, 40])
    assert Note("totals_left_out", rows=4, unit="row", labels=[]) in clicks.notes
    conversions = export("ads_total_rows.csv", group="Campaign", successes="Conversions", trials="Clicks")
    assert_array_equal(conversions.groups.count, [4, 2.5, 1, 0, 3.25, 1])
    assert Note("fractional_counts", columns=["Conversions"]) in conversions.notes


def test_a_repeated_name_matters_only_when_it_is_used(export):
    assert_array_equal(export("duplicate_unused_column.csv").groups.count, [111, 70, 91, 12, 139])
    with pytest.raises(InputError, match=r"duplicate.*'Swing% \(column 4\)', 'Swing% \(column 5\)'"):
        export("duplicate_unused_column.csv", value="Swing%", sigma=1)
    assert export("duplicate_unused_column.csv", value="Swing% (column 5)", sigma=1).groups.mean[1] == 0.51


@pytest.mark.parametrize("options", [{}, {"successes": "conversions", "trials": "visitors"}])
def test_rows_keep_their_labels(export, options):
    labels = export("two_text_columns.csv", **options).labels
    assert (list(labels), labels.iloc[2].tolist()) == (["store", "region"], ["Cedar", "south"])


def test_a_group_with_no_covariate_is_kept(export):
    found = export("missing_covariate.csv", group="study", value="yi", se="sei", covariate="dose")
    assert (found.groups.mean[2], group_notes(found)[2]) == (0.22, "no dose")


def test_percentages_with_no_sign(export):
    roles = {"group": "hospital", "value": "death_rate_pct", "trials": "patients"}
    assert_array_equal(export("percent_without_sign.csv", **roles, percent=True).groups.count, [38, 10, 10, 46, 6])
    with pytest.raises(InputError, match="--percent"):
        export("percent_without_sign.csv", **roles)


def test_a_star_histogram(export):
    found = export("star_histogram.csv", group="item", histogram=True).groups
    assert_array_equal([found.size, found.lowest], [[2, 200, 40, 17, 1, 325], [5, 1, 1, 1, 2, 1]])
    assert found.mean[0] == 5


def test_a_variance_and_a_margin_of_error(export):
    assert export("variance_column.csv").groups.unit_se[1] == pytest.approx(0.3)
    with pytest.raises(InputError, match="--input-level"):
        export("margin_of_error.csv")
    assert export("margin_of_error.csv", input_level=0.9).groups.unit_se[0] == pytest.approx(3100.6, abs=0.05)


def test_the_limits_of_ratios(export):
    roles = {"group": "study", "value": "hr", "ci_lower": "lower", "ci_upper": "upper"}
    found = export("ci_limits.csv", **roles, ratio=True).groups
    assert found.transform == "log"
    assert_allclose([found.mean[2], found.unit_se[2]], [np.log(0.45), np.log(0.96 / 0.21) / 3.919928])
    with pytest.raises(InputError, match="give --ratio"):
        export("ci_limits.csv", **roles)


def test_an_odds_ratio_with_the_se_of_its_logarithm(export):
    found = export("odds_ratio_log_se.csv", group="Authors", value="OR", se="SE", ratio=True).groups
    assert_allclose([found.mean[2], found.unit_se[2]], [np.log(9), 0.839])
    with pytest.raises(InputError, match=r"only in logarithms.*--ratio"):
        export("odds_ratio_log_se.csv", value="OR", se="SE")
    plain = export("odds_ratio_log_se.csv", value="OR", se="SE", ignore="CI lower")
    assert Note("named_like_a_ratio", column="OR") in plain.notes
    with pytest.raises(InputError, match="Try --group Authors --value OR --se SE --ratio") as error:
        export("odds_ratio_log_se.csv")
    assert "--value d" not in str(error.value)


@pytest.mark.parametrize(
    ("name", "options", "place", "effect"),
    [
        ("control_columns.csv", {}, 0, -1.7),
        ("two_arm_means.csv", {}, 0, -1.3),
        ("arms_in_rows.csv", {"group": "test", "arm": "variant", "control": "A"}, 5, 22 / 690 - 14 / 700),
        ("arms_in_rows.csv", {"arm": "variant", "control": "A"}, 5, 22 / 690 - 14 / 700),
        ("ramped_test.csv", {}, 0, 0),
    ],
)
def test_two_arms_are_compared(export, name, options, place, effect):
    found = export(name, **options)
    assert (found.kind, found.groups.mean[place]) == ("two-arm", pytest.approx(effect))
