"""Strong groups often get easy rows, or hard ones. So the means of a group's rows are covariates of its level.

In the model of the rows, that makes the adjusters' slopes those within groups (Mundlak 1978). The means' coefficients
are shrunk, so the slopes use the comparisons between groups too, as far as those within groups do not contradict them.
In the model of the groups, it shrinks a small group toward those with a like mix of rows.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ebshrink.latent.blocks import Dense, Fixed, Indexed
from ebshrink.latent.prediction import NewRows
from ebshrink.latent.rows import RowFit
from ebshrink.numerics.codes import combined, connected_sets, first_rows, sum_by
from ebshrink.numerics.interpolation import ramp
from ebshrink.numerics.types import TINY, Array, Rows
from ebshrink.terms.base import Attributes, Term, check

_NEGLIGIBLE = 1e-10  # as a share of a column's variance
_MOST_ROUNDS = 6
_SETTLED = (0.07, 0.15)  # a move of the groups' levels, in standard errors
_LEVELS_FOR_A_SLOPE = (10, 40)  # a regression among a term's levels fades in over these numbers of them
_CONFINED = (0.4, 0.8)  # the slopes on partners fade out over this range of `_confinement`


@dataclass(frozen=True)
class MundlakMeans(Term):
    """Shrunken slopes on the columns of the groups' `mix` from `start` up to `stop`."""

    start: int
    stop: int

    def block(self, rows: Attributes) -> Dense:
        check(rows.mix is not None, "a term has no mix of rows to go by")
        return Dense(np.asarray(rows.mix)[:, self.start : self.stop])

    def design(self, rows: Attributes) -> NewRows:
        return NewRows(self.block(rows))


@dataclass(frozen=True)
class MixAxes:
    """From the means of a group's rows to its long-run mix.

    A small group's mean of a column is itself noisy, so it is shrunk first (Lüdtke et al. 2008). That is done along the
    axes in which the columns are uncorrelated both within groups and between them, and have variance 1 over all rows.
    """

    centres: Array  # of the columns
    axes: Array  # columns × axes
    between: Array  # the share of each axis's variance that lies between groups
    score: Array  # the direction, among the axes, in which rows score higher
    reach: float = np.inf  # of the fitted groups along any axis; their slopes say nothing of a mix beyond it

    def __post_init__(self) -> None:
        check(self.axes.size == len(self.centres) * len(self.between), "the axes of the groups' mix do not match")
        check(
            ((self.between >= 0) & (self.between < 1) & (self.reach >= 0)).all(),
            "the axes of the groups' mix are out of range",
        )
        object.__setattr__(self, "axes", self.axes.reshape(len(self.centres), len(self.between)))

    @classmethod
    def learn(cls, means: Array, sizes: Array, centres: Array, covariance: Array, coefficients: Array) -> Self:
        """`means` are of `sizes` rows each. The columns have these `centres` and this `covariance` over all rows."""
        sd = np.sqrt(np.where(np.diagonal(covariance) > 0, np.diagonal(covariance), 1.0))
        variances, directions = np.linalg.eigh(covariance / np.outer(sd, sd))
        whitening = directions[:, variances > _NEGLIGIBLE] / np.sqrt(variances[variances > _NEGLIGIBLE]) / sd[:, None]
        gaps = (means - means.mean(axis=0)) @ whitening
        observed, rotation = np.linalg.eigh(gaps.T @ gaps / max(len(gaps) - 1, 1))
        axes, sampling = whitening @ rotation, min(float(np.mean(1 / sizes)), 0.9)
        score = axes.T @ covariance @ coefficients
        # What sampling does not explain, kept off 0 by about its own standard error.
        excess = (observed - sampling + np.hypot(observed - sampling, sampling * np.sqrt(2 / len(gaps)))) / 2
        between = np.clip(excess / (1 - sampling), 0, 1 - 1e-6)
        found = cls(centres, axes, between, score / (np.linalg.norm(score) or 1.0))
        return replace(found, reach=float(np.abs(found.mix(means, sizes)[:, 1:]).max(initial=0)))

    def mix(self, means: Array, sizes: Array) -> Array:
        """Each group's long-run mean in the direction of the score, and then along each axis."""
        with np.errstate(divide="ignore"):
            noise = (1 - self.between) / sizes[:, None]
        lasting = (means - self.centres) @ self.axes * self.between / np.maximum(self.between + noise, _NEGLIGIBLE)
        lasting = np.clip(lasting, -self.reach, self.reach)
        return np.column_stack([lasting @ self.score, lasting])


class Partners(NamedTuple):
    """The groups and the levels of a crossed block, such as raters, each with the mean effect of those that it meets.

    Strong groups may meet lenient raters, which a plain fit mistakes for luck or for the raters' own effects. So each
    side gets a slope on the mean of its partners. Those effects are themselves estimated, so a partner's is taken
    without the rows that the two share, or each would predict itself. Each pair of arrays has the groups' side first.
    """

    block: int
    pair: Rows  # for each cell: which group meets which level
    codes: tuple[Rows, Rows]  # for each pair
    size: Array  # for each pair; a count's working weight would not do, since it depends on both effects
    sets: tuple[Rows, Rows]  # the connected set of each group and level
    ratio: float  # of the groups' variance to the levels'; it is the prior variance of the groups' slope
    trust: float  # from 0 to 1, that a partner's effect owes nothing to the other's own
    parts: tuple[Array, Array]  # what each pair adds to each side's mean of its partners
    slopes: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def of(cls, fit: RowFit, at: int) -> "Partners":
        """Before any effect is known."""
        model, block = fit.model, fit.solution.model.blocks[at]
        assert isinstance(block, Indexed)
        pair = combined(model.cell_group, block.codes)
        first, size = first_rows(pair), sum_by(pair[model.pooling.cell], model.rows.weight)
        codes = model.cell_group[first], block.codes[first]
        shared = {i: x.codes for i, x in enumerate(model.group_blocks, model.own + 1) if isinstance(x, Indexed)}
        variances = fit.solution.parameters.blocks
        of_groups, of_levels = sum(variances[each][0] for each in (model.own, *shared)), variances[at][0]
        trust = 1 - ramp(max((_confinement(*codes, size, x) for x in shared.values()), default=0.0), *_CONFINED)
        return cls(at, pair, codes, size, connected_sets(*codes), of_groups / of_levels, trust, (0 * size, 0 * size))

    def means(self, side: int) -> Array:
        """Between sets that never meet, nothing could tell a slope from the effects themselves, so each is centred."""
        sets = self.sets[side]
        mean = sum_by(self.codes[side], self.parts[side], len(sets))
        centred: Array = mean - (np.bincount(sets, mean) / np.bincount(sets))[sets]
        return centred * ramp(len(sets), *_LEVELS_FOR_A_SLOPE) if side else centred

    def level_effects(self, fit: RowFit) -> Array:
        """Each level's whole effect, with what its groups foretell."""
        effects: Array = fit.solution.means.blocks[self.block] + self.slopes[1] * self.means(1)
        return effects

    def updated(self, fit: RowFit, step: float) -> "Partners":
        """One round of belief propagation, which goes this share of the way."""
        solution, blocks = fit.solution, (fit.model.own, self.block)
        weight = sum_by(self.pair, solution.data.weights)
        residual = sum_by(self.pair, solution.data.weights * (solution.data.y - solution.means.fitted))
        effects = fit.levels, self.level_effects(fit)
        variances = [
            solution.variances_about_mean(at, of_known=True)[x] for at, x in zip(blocks, self.codes, strict=True)
        ]
        totals, parts = [np.bincount(codes, self.size)[codes] for codes in self.codes], []
        for side, other in ((0, 1), (1, 0)):
            precision = 1 / np.maximum(variances[other], TINY) - 1 / (1 / weight + variances[side])
            own_pull = residual / np.maximum(precision, 1 / solution.parameters.blocks[blocks[other]][0])
            met = effects[other][self.codes[other]]
            mine, usual = self.size / totals[side], totals[other] / self.size.sum()
            # Only a mix that differs from the table's tells anything, so a balanced design gives every mean 0.
            part = mine * (met - met.mean() - self.slopes[other] * self.parts[other]) - (mine - usual) * own_pull
            parts.append(step * self.trust * part + (1 - step) * self.parts[side])
        return self._replace(parts=(parts[0], parts[1]))


def _confinement(group: Rows, level: Rows, size: Array, family: Rows) -> float:
    """From about 0 to 1: how far a family's groups all meet the same levels, and those meet no other family.

    A family is the groups that share an effect, as a school's periods do. Leaving out one group's rows then leaves that
    effect in the levels', so each side would still predict itself.
    """
    family = family[group]
    of_group, of_level, of_family, of_both = (
        sum_by(codes, size)[codes] for codes in (group, level, family, combined(family, level))
    )

    def beyond_chance(among: Array, usual: Array, most: Array | float) -> float:
        """The share that the family's other rows of a level have `among` some rows, from `usual` to the `most`."""
        excess = (of_both - size - usual * among) / np.maximum(among, size)
        return float(size @ excess) / max(float(size @ (most - usual)), TINY)

    alike = beyond_chance(of_family - of_group, of_level / size.sum(), size / of_group)
    return min(alike, beyond_chance(of_level - size, of_family / size.sum(), 1.0))


def with_partners(fit: RowFit, crossed: list[int]) -> tuple[RowFit, list[Partners]]:
    """The fit once both sides of each of these blocks have a slope on their partners."""
    plain, partners = fit.model, [Partners.of(fit, at) for at in crossed]
    step = 1.0
    for _ in range(_MOST_ROUNDS if crossed else 0):
        before, partners = fit, [each.updated(fit, step) for each in partners]
        of_groups = tuple(Fixed(each.means(0)[:, None], np.eye(1) / each.ratio) for each in partners)
        of_levels = tuple(Fixed(x.means(1)[x.codes[1]][x.pair, None], np.eye(1) * x.ratio) for x in partners)
        model = replace(plain, row_blocks=plain.row_blocks + of_levels, group_blocks=plain.group_blocks + of_groups)
        fit = model.fit(start=before)
        means, count = fit.solution.means.blocks, len(partners)
        partners = [
            each._replace(slopes=(means[len(means) - count + at][0], means[model.own - count + at][0]))
            for at, each in enumerate(partners)
        ]
        typical = before.solution.noise * before.solution.variances.blocks[before.model.own].diagonal.mean()
        # Later rounds are damped, since the two sides would otherwise overshoot in turn. They fade out as the levels
        # settle, so that one round more or less makes no jump.
        if not (step := ramp((fit.levels - before.levels).std() / np.sqrt(typical), *_SETTLED) / 2):
            break
    return fit, partners
