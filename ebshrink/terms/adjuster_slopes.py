"""Each group's own slopes on its adjusters, where its slope on another column is what is estimated.

A promotion that cuts the price lifts some stores' sales more than others', which would pass for their elasticity. So a
group departs from each adjuster's common slope by a normal amount. Its own slope then lies between that under the
common adjustment and that of its own regression on all the columns.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from ebshrink.numerics.mixture_weights import normalise
from ebshrink.numerics.types import TINY, Array
from ebshrink.terms.slope_noise import Lines, SlopeNoise

# Each is a variance over that of a typical group's estimate from that adjuster alone. Half the prior is on 0.
_CANDIDATES = np.append(0, np.geomspace(0.1, 1e4, 41))
_LOG_PRIOR = np.log(np.where(_CANDIDATES, 1 / (len(_CANDIDATES) - 1), 1))
_STEPS = (1.0, *[0.5] * 6)  # damped, since like adjusters would each take up the same variation
_QUIET = 0.1  # of the median group's variance
_ROUNDOFF = 1e-10  # of a sum of squares


@dataclass(frozen=True, eq=False)
class AdjusterSlopes:
    """Each group's regression on the adjusters, beside its own line. Variances are multiples of the group's own σ²."""

    spreads: Array  # a typical group's sum of squares of each adjuster, about its mean
    along: Array  # groups × adjusters: their slopes on the line's column
    products: Array  # for each group, those of [adjusters, residual] about its line
    df: Array

    @classmethod
    def of(cls, lines: Iterable[Lines], noise: SlopeNoise | None) -> Self:
        """From each adjuster's lines, and then the residual's. Whitening keeps wandering from passing for slopes."""
        spreads, along, left = [], [], []
        for plain in lines:
            each = plain.whitened(*noise.functions) if noise else plain
            spreads.append(each.sums(each.residuals(1)[0] ** 2).mean())
            along.append(plain.slopes())
            left.append(each.residuals()[0])
        products = np.array([[each.sums(one * other) for one in left] for other in left]).T
        return cls(np.array(spreads[:-1]), np.array(along[:-1]).T, products, np.maximum(each.sums(each.rows) - 2, 0))

    def departures(self, variances: Array) -> tuple[Array, Array, Array]:
        """Each group's departures, the variance that they add to its slope, and the degrees of freedom they take."""
        means, covariance = self._posterior(variances)
        added = np.einsum("gi,gij,gj->g", self.along, covariance, self.along)
        return means, added, np.einsum("gij,gij->g", covariance, self.products[:, :-1, :-1])

    def learn(self, *, has_sigma: bool) -> Array:
        """Each adjuster's variance given the others': an average of candidates, by their restricted likelihoods."""
        within, scores, total = self.products[:, :-1, :-1], self.products[:, :-1, -1], self.products[:, -1, -1]
        units = 1 / np.maximum(self.spreads, _ROUNDOFF)
        say = self._say(units * _CANDIDATES[-1]) if has_sigma else np.ones(len(total))
        variances = np.zeros(len(units))
        for step in _STEPS:
            means, covariance = self._posterior(variances)
            information = np.einsum("gii->gi", within - within @ covariance @ within)
            score = scores - np.vecdot(within, means[:, None])
            # Each adjuster's own part is put back, which leaves the evidence on it given the others.
            kept = np.maximum(1 - variances * information, _ROUNDOFF)
            squares = (total - np.vecdot(scores, means))[:, None] + variances * score**2 / kept
            information, score = np.maximum(information, 0) / kept, score / kept
            log_chances = np.tile(_LOG_PRIOR, (len(units), 1))
            for candidate, log_chance in zip(_CANDIDATES, log_chances.T, strict=True):
                inflation = 1 + candidate * units * information
                gain = candidate * units * score**2 / inflation
                if has_sigma:  # each group's is profiled out
                    gain = -self.df[:, None] * np.log(np.maximum(1 - gain / np.maximum(squares, TINY), _ROUNDOFF))
                log_chance += say @ (gain - np.log(inflation)) / 2
            shrinkage = (1 / (1 + _CANDIDATES)) @ normalise(log_chances.T)[0]
            variances += step * (units * np.maximum(1 / shrinkage - 1, 0) - variances)
        return variances

    def _say(self, widest: Array) -> Array:
        """Groups that their own regression fits almost exactly fade out, or one with constant values would decide."""
        total, df = self.products[:, -1, -1], np.maximum(self.df, 1)
        left = total - np.vecdot(self.products[:, :-1, -1], self._posterior(widest)[0])
        say: Array = np.clip(left / df / max(_QUIET * float(np.median(total / df)), TINY), 0, 1)
        return say

    def _posterior(self, variances: Array) -> tuple[Array, Array]:
        prior = np.sqrt(np.outer(variances, variances))
        covariance = prior * np.linalg.inv(np.eye(len(prior)) + prior * self.products[:, :-1, :-1])
        return np.vecdot(covariance, self.products[:, None, :-1, -1]), covariance
