"""Many series, solved a piece at a time, against the dense oracle and against one piece."""

import numpy as np
import pytest

from ebshrink.latent import blocks
from ebshrink.latent.blocks import Dense, Indexed, MixedModel, Observations, Parameters
from ebshrink.latent.solution import Solution
from ebshrink.latent.varying import Varying
from ebshrink.terms.drift import Autoregression
from tests.latent import oracle


def panel(parents):
    """Series of unequal lengths with gaps, whose labels are out of order. The last ones lack the last periods."""
    random = np.random.default_rng(0)
    series, period = np.divmod(np.arange(24 * 8), 8)
    kept = (period < 2) | ((random.random(len(series)) < 0.8) & (period < 8 - series // 6))
    series, period = series[kept], period[kept]
    size, labels = len(series), random.permutation(24)[series]
    gaps = np.where(np.diff(series, prepend=-1), np.inf, np.diff(period, prepend=0))
    terms = (
        oracle.flat(np.ones((size, 1))),
        Indexed(period),
        Dense(random.normal(size=(size, 2))),
        Indexed(random.integers(3, size=size)),
        Indexed(labels, extra=random.random(24)),
        Varying(labels, random.normal(size=(size, 3)), scales=random.uniform(0.5, 2, 24)),
        Indexed(parents[series]),
        Autoregression(series, gaps),
    )
    parameters = Parameters(tuple(map(np.array, [[], [0.3], [0.2], [0.1], [0.5], [0.2], [0.4], [0.6, 2.0]])), 0.1)
    data = Observations(random.normal(size=size), random.uniform(0.5, 2, size) * (random.random(size) < 0.9))
    return Solution(MixedModel(terms, own=True), data, parameters)


@pytest.mark.parametrize(
    ("parents", "pieces"), [(5 - np.arange(24) // 4, 4), (np.arange(24) % 3, 1)], ids=["in runs", "interleaved"]
)
def test_pieces_give_the_whole_models_answers(monkeypatch, parents, pieces):
    whole = panel(parents)
    assert len(whole.model.pieces) == 1
    monkeypatch.setattr(blocks, "_PIECE", len(whole.weights) // 4)
    cut = panel(parents)
    assert len(cut.model.pieces) == pieces

    z, mean, covariance, places = oracle.posterior(cut.model, cut.data, cut.parameters)
    np.testing.assert_allclose(cut.means.fitted, z @ mean, atol=1e-10)
    np.testing.assert_allclose(cut.variances.fitted, np.diag(z @ covariance @ z.T))
    for at, place in enumerate(places):
        np.testing.assert_allclose(cut.means.blocks[at], mean[place], atol=1e-10)
        np.testing.assert_allclose(cut.variances.blocks[at].diagonal, np.diag(covariance)[place])
    for found, expected in zip(cut.score_and_information(), whole.score_and_information(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-10)

    kept = [np.arange(0, block.size, 2) for block in cut.model.blocks]
    found, expected = ([shared, *local] for shared, local in (cut.directions(kept), whole.directions(kept)))
    for moves, alone in zip(found, expected, strict=True):
        assert moves.keys() == alone.keys()
        for at in moves:
            np.testing.assert_allclose(moves[at], alone[at], atol=1e-10)
