"""Groups as a method works on them: a likelihood in working units, and the designs of their prior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ebshrink.errors import InputError
from ebshrink.likelihoods.base import Likelihood, Linked, PerGroup
from ebshrink.likelihoods.informed import Informed
from ebshrink.likelihoods.normal import Normal
from ebshrink.numerics.interpolation import ramp
from ebshrink.numerics.log_variance import LogVarianceScores
from ebshrink.numerics.ordering import match
from ebshrink.numerics.types import Array, Index, Mask

_SHOWING = (0.0, 0.3)  # shares of the groups
_DIFFERENCE = 0.01
_STENCIL = _DIFFERENCE * np.array([[-1], [0], [1]])
_FEWEST_TO_MATCH = 50  # in fewer, looking for repeats takes longer than working them out again


class TooFewGroupsError(InputError):
    """The method cannot be fitted to so few groups."""

    def __init__(self, method: str, needed: int, found: int) -> None:
        super().__init__(
            f"{method} needs at least {needed} groups with data for this target, "
            f"but there {'is' if found == 1 else 'are'} {found}."
        )


@dataclass(frozen=True)
class Sample(PerGroup):
    """On the link scale, a group's prior has its centre at `base + columns @ coefficients`.

    The logarithm of its spread is linear in `spread_columns`. That spread is multiplied by `spread_scale`, and then
    `base_variance` and `missing_variance` are added to it.
    """

    likelihood: Likelihood
    base: Array  # a target that the user named, what the other groups say through shared effects, or 0
    columns: Array  # d × p: the intercept and then any covariates; none when the base is the whole target
    size: Array  # rows, trials or exposure; NaN when unknown
    frequency: Array  # how many groups the row stands for
    base_variance: Array | None = None
    spread_columns: Array | None = None  # d × q
    spread_scale: Array | None = None  # where some parents, categories or ends of a covariate are more varied
    missing_variance: Array | None = None  # what the covariates that a group lacks would have explained
    confounded_variance: Array | None = None  # of a part of the value that no data can tell from shared noise
    rough_centres: Array | None = None  # at which that becomes a spread, where the base is not the whole target
    unplaced: Mask | None = None  # the groups that lack a covariate, where the method then gives them no prior
    df: float = np.inf  # degrees of freedom of the pooled σ²
    informed: Informed | None = None  # by the groups' other outcomes

    @classmethod
    def about_mean(cls, likelihood: Likelihood) -> "Sample":
        """Groups of unknown size, whose target is an intercept."""
        ones = np.ones(len(likelihood.informative))
        return cls(likelihood, 0 * ones, ones[:, None], np.nan * ones, ones)

    def __len__(self) -> int:
        return len(self.base)

    def map(self, change: Callable[[Array], Array]) -> "Sample":
        informed = self.informed and self.informed.map(change)
        return replace(super().map(change), likelihood=self.likelihood.map(change), informed=informed)

    @cached_property
    def groups(self) -> int:
        """The number of groups, d."""
        return round(float(self.frequency.sum()))

    @property
    def parameters(self) -> int:
        """The number of the target's coefficients, p."""
        return int(self.columns.shape[1])

    @property
    def freedom(self) -> int:
        """m = d − p: the groups left over once the target is fitted."""
        return self.groups - self.parameters

    @property
    def student_df(self) -> float | None:
        """The degrees of freedom of σ², or None when it is known."""
        return None if np.isinf(self.df) else self.df

    @property
    def normal(self) -> Normal:
        """The likelihood, for the methods that are only ever handed a normal one."""
        assert isinstance(self.likelihood, Normal)
        return self.likelihood

    @cached_property
    def linked(self) -> Linked:
        """Estimates on the link scale, with all the variance that is not the prior's own."""
        x, variance = self.likelihood.linked()
        return Linked(x, variance if self.added_variance is None else variance + self.added_variance)

    @cached_property
    def link_noise(self) -> Array:
        """The variance of each group's own noise on the link scale."""
        return self.likelihood.linked().variance

    @cached_property
    def added_variance(self) -> Array | None:
        """That of the base and of any missing covariates."""
        if self.base_variance is None or self.missing_variance is None:
            return self.missing_variance if self.base_variance is None else self.base_variance
        return self.base_variance + self.missing_variance

    @cached_property
    def pooled_centre(self) -> float:
        """The centre of all the groups taken as one."""
        return self.likelihood.pooled_centre(self.frequency)

    @cached_property
    def spread_range(self) -> tuple[float, float]:
        """The spread at which the most precise group is shrunk by half, and one that is too wide to be the best."""
        return self.likelihood.spread_range(self.base, self.frequency, self.parameters)

    @cached_property
    def spread_shown(self) -> float:
        """From 0 to 1: whether enough of the groups' data can show the spread, or the shape, of their true values."""
        return ramp(float(np.sum(self.frequency * self.likelihood.shows_spread) / self.frequency.sum()), *_SHOWING)

    @property
    def singleness(self) -> Array:
        """How little a group's n rows show of its own noise: 1/n², and 0 where n is unknown."""
        return np.fmax(np.maximum(self.size, 1.0) ** -2.0, 0)

    @cached_property
    def has_base(self) -> bool:
        """Whether the centres depend on more than the columns."""
        return not self.parameters or bool(self.base.any())

    def require_freedom(self, least: int, method: str) -> None:
        """Refuse to fit a method to too few groups."""
        if self.freedom < least:
            raise TooFewGroupsError(method, least + self.parameters, self.groups)

    def centres(self, coefficients: Array) -> Array:
        """The targets under each row of coefficients, which may cover only the leading columns."""
        columns = self.columns[:, : coefficients.shape[-1]]
        if columns.shape[1] == 1 and not self.has_base:  # the intercept alone: one number serves every group
            return coefficients
        return self.base + coefficients @ columns.T

    def centre_variances(self, covariance: Array) -> Array:
        """The variance of each group's fitted target, under each covariance matrix of the coefficients."""
        columns = self.columns[:, : covariance.shape[-1]]
        if columns.shape[1] == 1:
            return covariance[..., 0]
        variances: Array = np.einsum("...dp,dp->...d", columns @ covariance, columns)
        return np.maximum(variances, 0)

    def spread_factors(self, slopes: Array) -> Array | float:
        """What multiplies each group's spread, under each row of slopes of its logarithm."""
        if self.spread_columns is None or not np.count_nonzero(slopes):
            return self.scales
        return self.scales * np.exp(slopes @ self.spread_columns.T)

    @property
    def scales(self) -> Array | float:
        """The `spread_scale`, or else 1."""
        return 1.0 if self.spread_scale is None else self.spread_scale

    def widened(self, spreads: Array) -> Array:
        """The spreads, with the `added_variance`."""
        return spreads if self.added_variance is None else spreads + self._added_spread

    def spread_scores(self, centres: Array, spread: float) -> LogVarianceScores:
        """Of conjugate priors with these centres, as their spreads move away from this one; by differences."""

        def scores_at(logs: Array) -> tuple[Array, Array]:
            spreads = self.widened(spread * self.scales * np.exp(logs + _STENCIL))
            below, at, above = self.likelihood.log_marginal(centres, spreads)
            return (above - below) / (2 * _DIFFERENCE), (2 * at - above - below) / _DIFFERENCE**2

        return scores_at

    @cached_property
    def _added_spread(self) -> Array:
        assert self.added_variance is not None
        centres = self.rough_centres if self.base_variance is None and self.rough_centres is not None else self.base
        return self.likelihood.spread_at(centres, self.added_variance)

    @cached_property
    def distinct(self) -> tuple["Sample", Index]:
        """One row for each set of identical groups, and where each group went."""
        repeats = self.likelihood.repeats()
        own_parts = (self.added_variance, self.spread_scale, self.confounded_variance, self.unplaced, self.informed)
        if len(self) < _FEWEST_TO_MATCH or not repeats or any(each is not None for each in own_parts):
            return self, slice(None)
        first, place = match([*repeats, self.base, *self.columns.T[1:], np.nan_to_num(self.size)])
        return replace(self[first], frequency=np.bincount(place, self.frequency).astype(np.float64)), place

    def distinct_about(self, values: Array) -> tuple["Sample", Array, Index]:
        """As `distinct`, with each row's value. Groups are worked out apart unless they all have the same one."""
        if not (values == values.flat[0]).all():
            return self, np.broadcast_to(values, len(self)), slice(None)
        sample, place = self.distinct
        return sample, np.full(len(sample), values.flat[0]), place
