"""Series that begin late, against their true values: with a ramp, and with only the luck that got them listed."""

import json

import numpy as np
import pandas as pd
import pytest

import ebshrink

SERIES, PERIODS, AHEAD = 100, 12, 2
ROLES = {"group": "shop", "time": "month"}
FAMILIES = {"estimates": {"value": "value", "se": "se"}, "rates": {"events": "count", "exposure": "size"}}
MEASURED = ROLES | FAMILIES["estimates"]


def table(seed, family="estimates", depth=1.5, lifetime=1.5, late=0.4):
    """A share of the shops open `late`, and start `depth` below their level. The noise has an sd of 0.5."""
    random = np.random.default_rng(seed)
    shop, month = np.indices((SERIES, PERIODS + AHEAD)).reshape(2, -1)
    opening = np.where(random.random(SERIES) < late, random.integers(1, PERIODS, SERIES), 0)[shop]
    age = np.where(opening > 0, month - opening, np.inf)
    truth = random.normal(0, 0.5, SERIES)[shop] + random.normal(0, 0.15, len(shop))
    truth -= depth * np.exp(-np.abs(age) / lifetime)
    data = pd.DataFrame({"shop": shop, "month": month, "age": age, "truth": truth})
    if family == "estimates":
        return data.assign(value=random.normal(truth, 0.5), se=0.5).query("age >= 0")
    rate = np.exp(truth / 2)
    return data.assign(truth=rate, count=random.poisson(16 * rate), size=16).query("age >= 0")


def past(data):
    return data[data["month"] < PERIODS]


def scored(data, found):
    rows = data.merge(found[["shop", "month", "raw", "estimate", "sd", "lower", "upper"]])
    return rows.assign(covers=rows["truth"].between(rows["lower"], rows["upper"]), miss=rows.eval("estimate - truth"))


def fitted(data, **options):
    return scored(data, ebshrink.fit(past(data), ahead=AHEAD, **options or MEASURED).table)


@pytest.mark.parametrize("family", FAMILIES)
def test_first_periods_are_covered_and_better_than_raw(family):
    rows = pd.concat(fitted(table(seed, family), **ROLES, **FAMILIES[family]) for seed in range(4)).query("age == 0")
    assert rows["covers"].mean() > 0.95 - 3 * np.sqrt(0.95 * 0.05 / len(rows))
    assert (rows["miss"] ** 2).sum() < 0.6 * (rows.eval("raw - truth") ** 2).sum()


@pytest.mark.parametrize("shape", [{}, {"depth": 4, "lifetime": 0.01}], ids=["ramp", "part of a month"])
def test_a_young_series_is_not_forecast_to_stay_low(shape):
    rows = pd.concat(fitted(table(seed, **shape)) for seed in range(4)).query(f"month == {PERIODS} and age <= 2")
    assert abs(rows["miss"].mean()) < 3 * rows["miss"].sem()
    assert rows["covers"].mean() > 0.85


def test_the_luck_that_got_a_series_listed_is_not_confirmed():
    found = []
    for seed in range(4):
        data = table(seed, late=0)
        flags = (data["value"] > 1).groupby(data["shop"]).cumsum()
        data = data.assign(is_first=(flags == 1) & (data["value"] > 1))[(flags > 0) | (data["shop"] % 2 == 0)]
        found.append(fitted(data).query("is_first and shop % 2 == 1 and month > 0 and raw.notna()"))
    rows = pd.concat(found)
    assert rows["miss"].mean() < 0.3 * rows.eval("raw - truth").mean()
    assert rows["covers"].mean() > 0.85


def test_the_summary_gives_the_depth_of_the_ramp_only_where_there_is_one():
    ramped, level = (ebshrink.fit(past(table(0, depth=depth)), **MEASURED) for depth in (1.5, 0))
    assert ramped.summary["structure"]["start"] == pytest.approx(-1.5, abs=0.45)  # its standard error is about 0.15
    assert "its eventual level is 1." in str(ramped)
    assert level.summary["structure"]["start"] is None


def test_the_order_of_the_rows_and_their_units_do_not_matter():
    data = table(0)
    other = data.sample(frac=1, random_state=0).eval("value = 7 - 100 * value").assign(se=50.0)
    both = fitted(data).merge(fitted(other), on=["shop", "month"])
    assert np.abs(both.eval("(estimate_x - (7 - estimate_y) / 100) / sd_x")).max() < 1e-3


def test_a_saved_model_knows_each_age_and_allows_for_a_new_group(tmp_path):
    data = table(0)
    fit = ebshrink.fit(past(data), ahead=1, **MEASURED)
    fit.save(tmp_path / "model.json")
    model, coming = ebshrink.load(tmp_path / "model.json"), data[data["month"] == PERIODS]
    both = model.predict(coming.assign(value=np.nan)).merge(fit.table, on=["shop", "month"])
    assert both["estimate_x"].to_numpy() == pytest.approx(both["estimate_y"].to_numpy())
    new = table(1, late=1).query("age == 0").assign(month=PERIODS, shop=lambda rows: rows["shop"] + SERIES)
    assert scored(new, pd.concat(model.predict(new[at : at + 1]) for at in range(SERIES)))["covers"].mean() > 0.87


@pytest.mark.parametrize("change", [{"chances": [2.0] * SERIES}, {"starts": [1.0]}, {"scales": [1.0]}])
def test_a_damaged_ramp_is_refused(change, tmp_path):
    ebshrink.fit(past(table(0)), **MEASURED).save(path := tmp_path / "model.json")
    content = json.loads(path.read_text())
    (term,) = (each for each in content["model"]["strata"][0]["structure"]["terms"] if each["type"] == "ramp")
    term |= change
    path.write_text(json.dumps(content))
    with pytest.raises(ebshrink.InputError):
        ebshrink.load(path)


def waves(seed, openings, first_months):
    """Precise sales of 60 shops, with the forecasts of ten in the last wave. A first month may be only part of one."""
    random = np.random.default_rng(seed)
    shop, month = np.indices((60, PERIODS + 1)).reshape(2, -1)
    opening, part = (np.array([*each, *[rest] * 6])[shop // 10] for each, rest in ((openings, 0), (first_months, 1)))
    truth = 200 * random.lognormal(0, 0.4, 60)[shop] * random.lognormal(0, 0.05, len(shop))
    truth *= np.where(month == opening, part, 1)
    data = pd.DataFrame({"shop": shop, "month": month, "truth": truth, "count": random.poisson(truth), "size": 1})
    rows = fitted(data[month >= opening], **ROLES, **FAMILIES["rates"])
    return rows[(rows["month"] == PERIODS) & (rows["shop"] // 10 == len(openings) - 1)]


def test_a_wave_may_be_unlike_the_one_before():
    rows = pd.concat(waves(seed, [4, PERIODS - 1], [1 / 3, 1]) for seed in range(3))
    assert rows["covers"].mean() > 0.85


def test_small_shops_that_join_in_the_last_month_are_not_taken_for_a_ramp():
    rows = pd.concat(waves(seed, [PERIODS - 1], [1 / 4]) for seed in range(3))
    assert np.abs(np.log(rows.eval("estimate / truth") * 4).mean()) < 0.2


def test_first_periods_that_scatter_widen_the_forecasts_of_the_youngest():
    found = []
    for seed in range(4):
        data = table(seed, depth=0)
        shocks = np.random.default_rng(seed + 100).normal(0, 3, len(data)) * (data["age"] == 0)
        found.append(fitted(data.assign(value=data["value"] + shocks)))
    rows = pd.concat(found).query(f"month == {PERIODS} and age <= 2")
    assert rows["covers"].mean() > 0.95 - 3 * np.sqrt(0.95 * 0.05 / len(rows))
