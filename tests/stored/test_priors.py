"""Predicting with a fitted prior, before and after it is stored."""

import json

import numpy as np
import pandas as pd
import pytest

import ebshrink
from tests.methods.samples import ROLES, TARGETS, assert_same, estimates, every_likelihood, every_method, table_of

pytestmark = pytest.mark.slow


@pytest.fixture
def reloaded(tmp_path):
    def through_a_file(result):
        result.save(tmp_path / "model.json")
        return ebshrink.load(tmp_path / "model.json")

    return through_a_file


@every_method
@pytest.mark.parametrize("kind", ROLES)
def test_a_loaded_model_reproduces_the_fit_and_predicts_like_it(method, kind, reloaded):
    sample, new = table_of(kind), table_of(kind, groups=5, seed=1).data
    result = sample.fit(method, threshold=0.3)
    model = reloaded(result)
    pd.testing.assert_frame_equal(model.predict(sample.data, size_trend=True), result.table, check_exact=True)
    pd.testing.assert_frame_equal(model.predict(new), result.predict(new), check_exact=True)


@pytest.mark.parametrize("method", ["auto", "raw", "js+", "hb", "eb", "sparse"])
@pytest.mark.parametrize("options", [*TARGETS.values(), {"by": "region"}], ids=[*TARGETS, "by"])
@pytest.mark.parametrize("kind", ["rows", "proportions"])
def test_targets_and_strata_are_stored(method, options, kind, reloaded):
    sample = table_of(kind, groups=18)
    result = sample.fit(method, **options)
    # In a fit, a group's own data are left out of a shrunken factor's effects. A stored model holds the effects whole.
    expected = result.predict(sample.data, size_trend=True) if len(result.effects) else result.table
    pd.testing.assert_frame_equal(reloaded(result).predict(sample.data, size_trend=True), expected, check_exact=True)


@every_method
@every_likelihood
def test_one_group_alone_scores_as_in_a_batch(method, kind):
    sample = table_of(kind)
    result = sample.fit(method)
    alone = result.predict(sample.data[sample.data["id"] == "unit-0003"], size_trend=True)
    assert_same(alone, result.table[3:4], within=1e-9)


@pytest.mark.parametrize("method", ["auto", "js+", "hb", "eb", "sparse", "npmle"])
def test_a_new_group_with_no_data_gets_the_prior(method):
    result = table_of("proportions", groups=60).fit(method)
    (void,) = result.predict(pd.DataFrame({"id": ["new"], "y": [0], "size": [0]}), size_trend=True).itertuples()
    assert void.estimate == pytest.approx(void.target, abs=0.01)
    assert void.target == pytest.approx(result.table.sort_values("n")["target"].iloc[0])
    assert void.sd > result.table["sd"].mean()
    assert "prior" in void.note


@pytest.mark.parametrize("method", ["auto", "sparse", "npmle"])
@pytest.mark.parametrize("groups", [8, 12, 200])
def test_a_precise_newcomer_far_beyond_the_fitted_groups_keeps_its_value(method, groups):
    result = estimates(np.random.default_rng(0).normal(0, 1.2, groups)).fit(method)
    (far,) = result.predict(pd.DataFrame({"x": [30.0], "se": [1.0]})).itertuples()
    assert far.lower < 30 < far.upper


@pytest.mark.parametrize("option", ["factor", "by"])
def test_an_unseen_level_or_stratum_is_named(option):
    sample = table_of("estimates", groups=18)
    with pytest.raises(ebshrink.InputError, match="'Atlantis'"):
        sample.fit("eb", **{option: "region"}).predict(sample.data[:2].assign(region="Atlantis"))


@every_method
def test_the_file_holds_no_labels_and_does_not_grow_with_the_groups(method, tmp_path):
    table_of("estimates", groups=20_000).fit(method).save(tmp_path / "model.json")
    text = (tmp_path / "model.json").read_text()
    assert json.loads(text)["format_version"] == 3
    assert "unit-" not in text
    assert len(text) < 40_000


@pytest.mark.parametrize("method", ["auto", "raw", "eb"])
def test_the_file_holds_no_groups_own_value(method, tmp_path):
    x, se = [987654.0, 11.125, 13.375, 17.625, 19.875, 29.25], [2011.0, 1.125, 1.375, 1.625, 2.875, 4.25]
    estimates(x, se, team=["board", *["shop"] * 5]).fit(method, by="team").save(tmp_path / "model.json")
    numbers = []
    json.loads((tmp_path / "model.json").read_text(), parse_float=lambda text: numbers.append(float(text)))
    assert not np.isclose(np.array(numbers)[:, None], x + se, rtol=1e-9).any()
