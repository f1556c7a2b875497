"""Users who have several rows each, in tests and in plain groups."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf

import ebshrink

ROLES = {"group": "test", "arm": "arm", "value": "y"}


def visits(tests=4, users=400, arms=("control", "B"), *, binary=False):
    """No arm has an effect. A user's own level is half of a row's variance, and `before` shows most of it."""
    random, count = np.random.default_rng(0), tests * users
    people = {"test": np.repeat(range(tests), users), "arm": random.choice(arms, count), "user_id": range(count)}
    people = pd.DataFrame(people | {"before": random.normal(size=count), "level": random.normal(0, 0.5, count)})
    frame = people.loc[people.index.repeat(1 + random.poisson(4, count))].reset_index(drop=True)
    y = 5 + 0.87 * frame.before + frame.pop("level") + random.normal(size=len(frame))
    return frame.assign(y=1 * (y > 6) if binary else y)


def raw(frame, **options):
    return ebshrink.fit(frame, method="raw", **ROLES, **options).table


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize(
    ("formula", "options"), [("1", {}), ("before", {"adjust": "before"}), ("C(step)", {"phase": "step"})]
)
def test_the_errors_are_a_regressions_clustered_ones(binary, formula, options):
    frame = visits(binary=binary).assign(step=lambda rows: rows.index % 3)
    fits = [
        smf.ols(f"y ~ I(1 * (arm == 'B')) + {formula}", rows).fit(cov_type="cluster", cov_kwds={"groups": rows.user_id})
        for _, rows in frame.groupby("test")
    ]
    lifts, errors = np.transpose([[each.filter(like="arm").iloc[0] for each in (fit.params, fit.bse)] for fit in fits])
    table = raw(frame, **options)
    assert table.raw.to_numpy() == pytest.approx(lifts, abs=0.02 * errors.min())
    assert table.raw_se.to_numpy() == pytest.approx(errors, rel=0.02)
    assert table.n.tolist() == frame.groupby("test").size().tolist()


@pytest.mark.slow
@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("users", [60, 200])
def test_by_default_users_do_not_pass_for_effects(binary, users):
    fit = ebshrink.fit(visits(150, users, ("control", "B", "C"), binary=binary), fdr=0.05, **ROLES)
    assert np.std(fit.table.raw / fit.table.raw_se) == pytest.approx(1, abs=0.15)
    assert (fit.table.verdict == "").all()
    assert "arms_clustered" in fit.summary["note_codes"]


def test_guests_who_share_one_name_count_as_rows_with_no_name():
    frame = visits()
    guest = frame.user_id % 3 == 0
    named, unnamed = (raw(frame.assign(user_id=frame.user_id.mask(guest, name))) for name in (0, np.nan))
    assert named.raw_se.to_numpy() == pytest.approx(unnamed.raw_se.to_numpy())
    assert (named.raw_se > 1.3 * raw(frame, ignore="user_id").raw_se).all()


def test_any_column_may_be_named_and_a_guess_may_be_ignored():
    frame = visits()
    renamed, guessed = frame.rename(columns={"user_id": "who"}), raw(frame)
    pd.testing.assert_frame_equal(raw(renamed, psu="who"), guessed)
    pd.testing.assert_frame_equal(raw(frame, ignore="user_id"), plain := raw(renamed))
    assert (guessed.raw_se > 1.5 * plain.raw_se).all()
    assert raw(frame, effect="smd").raw.to_numpy() == pytest.approx(raw(renamed, effect="smd").raw, rel=0.01)
    assert raw(frame, sigma=2**0.5).raw_se.to_numpy() == pytest.approx(guessed.raw_se, rel=0.05)
    with pytest.raises(ebshrink.InputError, match="only one 'shop'"):
        raw(frame.assign(shop=1), psu="shop")
    with pytest.raises(ebshrink.InputError, match="--psu needs single observations"):
        ebshrink.fit(frame, arm="arm", value="y", se="before", psu="user_id")


def test_users_count_and_not_their_sessions_nor_what_both_arms_have_nor_an_arms_few_pages():
    frame = visits().sort_values("arm")
    more = {"session_id": frame.user_id * 2 + frame.index % 2, "item_id": frame.index % 50}
    more["page_id"] = frame.arm + (frame.y > 5).astype(str)
    assert raw(frame.assign(**more)).raw_se.to_numpy() == pytest.approx(raw(frame).raw_se)
    alone = frame.drop(columns="user_id")
    assert raw(alone.assign(**more).drop(columns="session_id")).raw_se.to_numpy() == pytest.approx(raw(alone).raw_se)


def test_a_fact_about_users_is_not_taken_for_a_change_in_the_split_or_for_an_imbalance():
    frame = visits(30, 200)
    frame = frame.assign(
        country=frame.user_id.mod(5).map(dict(enumerate("abcde"))), y=frame.y + (frame.user_id % 5 == 0)
    )
    assert ebshrink.fit(frame, adjust="before", **ROLES).summary["note_codes"] == ["arms_clustered"]


def test_rows_with_no_user_are_independent():
    frame = visits()
    anonymous = frame.assign(user_id=frame.user_id.mask(frame.user_id % 3 == 0))
    numbered = anonymous.assign(user_id=anonymous.user_id.fillna(-1 - frame.index.to_series()))
    assert raw(anonymous).raw_se.to_numpy() == pytest.approx(raw(numbered).raw_se, rel=0.02)


def test_every_engine_agrees_and_a_stored_model_clusters_new_rows(tmp_path):
    frame = visits(8, 100)
    frame.to_csv(path := tmp_path / "visits.csv", index=False)
    fit = ebshrink.fit(frame, **ROLES)
    for data in (path, pl.from_pandas(frame).lazy(), duckdb.from_df(frame)):
        assert ebshrink.fit(data, **ROLES).table.raw_se.to_numpy() == pytest.approx(fit.table.raw_se)
    fit.save(tmp_path / "model.json")
    assert ebshrink.load(tmp_path / "model.json").predict(frame).raw_se.to_numpy() == pytest.approx(fit.table.raw_se)


@pytest.mark.parametrize("alike", [False, True])
def test_with_one_arm_a_note_names_an_identifier_whose_rows_are_alike(alike):
    random = np.random.default_rng(0)
    user = np.repeat(np.arange(1000), 4)
    values = alike * random.normal(size=1000)[user] + random.normal(size=len(user))
    rows = pd.DataFrame({"page": user % 20, "class_id": user, "y": values})
    notes = " ".join(ebshrink.fit(rows, group="page", value="y").summary["notes"])
    assert ("--psu class_id" in notes) == alike
    assert ("about 2.5 times" in notes or "about 2.4 times" in notes) == alike  # 1 + (4 − 1)·½
    assert "class_id" not in " ".join(ebshrink.fit(rows, group="page", value="y", psu="class_id").summary["notes"])


def test_rows_of_counts_are_clustered_as_the_outcomes_that_they_count():
    frame = visits(binary=True).drop(columns="before")
    days = frame.groupby(["test", "arm", "user_id", frame.index % 2]).y.agg(k="sum", n="size").reset_index([0, 1, 2])
    counts = {"group": "test", "arm": "arm", "successes": "k", "trials": "n"}
    for named in ({}, {"psu": "user_id"}):
        assert ebshrink.fit(days, method="raw", **counts, **named).table.raw_se.to_numpy() == pytest.approx(
            raw(frame).raw_se
        )


def pages(kind, seed=0):
    """Rows of one arm, and the options that read them. Every page has the same true value."""
    random = np.random.default_rng(seed)
    user = np.repeat(np.arange(900), random.geometric(0.25, 900))
    rows, chance = pd.DataFrame({"page": user % 60, "user_id": user}), random.beta(1, 2, 900)[user]
    if kind in ("means", "outcomes"):
        y = random.normal(chance, 0.2) if kind == "means" else random.binomial(1, chance)
        return rows.assign(y=y), {"group": "page", "value": "y"}
    n = random.integers(1, 20, len(user))
    roles = {"successes": "k", "trials": "n"} if kind == "shares" else {"events": "k", "exposure": "n"}
    return rows.assign(k=random.binomial(n, chance), n=n), {"group": "page", **roles}


KINDS = ["means", "outcomes", "shares", "rates"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("anonymous", [False, True])
def test_with_one_arm_the_default_allows_for_users_rows_being_alike(kind, anonymous):
    squares = []
    for seed in range(4):
        rows, roles = pages(kind, seed)
        if anonymous:  # those who came once
            rows = rows.assign(user_id=rows.user_id.where(rows.user_id.duplicated(keep=False)))
        tables = (ebshrink.fit(rows, **roles, **more).table for more in ({}, {"ignore": "user_id"}))
        squares.append([(((table.raw - 1 / 3) / table.raw_se) ** 2).mean() for table in tables])
    clustered, ignored = np.mean(squares, axis=0)
    assert clustered == pytest.approx(1, abs=0.35)  # its standard error is about 0.1
    assert ignored > 2


@pytest.mark.parametrize("kind", KINDS)
def test_with_one_arm_users_change_no_named_method_and_every_door_agrees(kind, tmp_path):
    rows, roles = pages(kind)
    named = [ebshrink.fit(rows, method="eb", **roles, **more).table for more in ({}, {"ignore": "user_id"})]
    pd.testing.assert_frame_equal(*named)
    fit = ebshrink.fit(rows, **roles)
    assert "rows_clustered" in fit.summary["note_codes"]
    fit.save(tmp_path / "model.json")
    for table in (
        ebshrink.load(tmp_path / "model.json").predict(rows),
        ebshrink.fit(duckdb.from_df(rows), **roles).table,
    ):
        assert table.raw_se.to_numpy() == pytest.approx(fit.table.raw_se)


def test_an_identifier_of_the_groups_themselves_is_no_user():
    rows, roles = pages("shares")
    assert "rows_clustered" not in ebshrink.fit(rows.assign(user_id=rows.page), **roles).summary["note_codes"]


def test_users_whom_the_groups_share_are_not_taken_for_each_groups_own_noise():
    random = np.random.default_rng(0)
    truth, page, user = random.normal(0, 0.3, 100), np.repeat(np.arange(100), 60), random.integers(0, 12, 6000)
    rows = pd.DataFrame({"page": page, "user_id": user, "y": random.normal(truth[page] + random.normal(size=12)[user])})
    fit = ebshrink.fit(rows, group="page", value="y")
    assert (fit.table.estimate - truth).var() < (fit.table.raw - truth).var()
    assert "--adjust-factor user_id" in " ".join(fit.summary["notes"])
