"""How the prior may depend on a group's precision: columns for its centre, and columns for its log spread."""

from dataclasses import dataclass, replace

import numpy as np

from ebshrink.likelihoods.sample import Sample
from ebshrink.numerics.ordering import quantile, weighted_quantile
from ebshrink.numerics.types import Array

_WAVES = np.arange(2, 6)  # half-periods over the range of sizes; the straight line stands in for the first
_WAVE_HEIGHTS = (1.5 / (_WAVES - 0.5)) ** 2 / 2
_NO_SIZE = 1e-300
TREND_COLUMNS = 1 + len(_WAVES)
SPREAD_COLUMNS = 2
_FREAK_VARIANCE = 100.0  # times the upper quartile
_TRIMMED = 0.02  # of the groups at each end, and at least one, so that freak sizes do not stretch the curve


@dataclass(frozen=True)
class SizeRange:
    """Log size, standardised, and held level beyond the sizes that a trend was learned on."""

    middle: float
    unit: float
    lowest: float
    highest: float

    @classmethod
    def over(cls, size: Array) -> "SizeRange | None":
        """None when the sizes are unknown or hardly differ."""
        log_size = np.log(size[size > 0])
        if len(log_size) < len(size) / 2:
            return None
        trimmed = min(max(_TRIMMED, 1 / max(len(log_size) - 1, 1)), 0.5)
        lowest, highest = quantile(log_size, trimmed, 1 - trimmed)
        if highest - lowest < 1e-3:
            return None
        log_size = np.clip(log_size, lowest, highest)
        return cls(float(log_size.mean()), float(log_size.std()), lowest, highest)

    def columns(self, size: Array) -> Array:
        """A straight line and a few waves.

        The waves fade like the cosine basis of a smoothing spline (Demmler and Reinsch 1975), so one prior variance
        suits all the columns.
        """
        log_size = np.where(np.isnan(size), self.middle, np.log(np.maximum(size, _NO_SIZE)))
        log_size = log_size.clip(self.lowest, self.highest)
        along = (log_size - self.lowest) / (self.highest - self.lowest)
        waves = np.cos(np.pi * along[:, None] * _WAVES) * _WAVE_HEIGHTS
        return np.column_stack([(log_size - self.middle) / self.unit, waves])


@dataclass(frozen=True)
class Design:
    """The centre may follow a curve in log size. The log spread may be linear in log size and log noise variance."""

    sizes: SizeRange | None = None
    noisiest: float | None = None  # the largest noise variance that was fitted; the spread grows no further

    @classmethod
    def over(cls, sample: Sample, sizes: SizeRange | None) -> "Design":
        """A freak variance, such as a typo's, is not taken for a reason to widen its group's prior as much."""
        variance = sample.likelihood.linked().variance
        usual = weighted_quantile(variance, 0.75, sample.frequency)
        return cls(sizes, float(min(variance.max(), _FREAK_VARIANCE * usual)))

    def extend(self, sample: Sample) -> Sample:
        """The sample with its `spread_columns` and, if it takes one, the curve's columns after its own."""
        columns, spread_columns = sample.columns, np.zeros((len(sample), SPREAD_COLUMNS))
        if self.sizes:
            curve = self.sizes.columns(sample.size)
            spread_columns[:, 0] = curve[:, 0]
            columns = np.column_stack([columns, curve]) if takes_curve(sample) else columns
        if self.noisiest:
            spread_columns[:, 1] = np.log(np.minimum(sample.likelihood.linked().variance, self.noisiest))
        return replace(sample, columns=columns, spread_columns=spread_columns)


def takes_curve(sample: Sample) -> bool:
    """A named target has no curve in size, and one that is borrowed from other groups has its own already."""
    return bool(sample.parameters) and sample.base_variance is None


def slopes(in_size: float = 0.0, in_noise: float = 0.0) -> Array:
    """Slopes of the log spread, in the order of the design's columns."""
    return np.array([in_size, in_noise])


def size_position(extended: Sample) -> Array:
    """Standardised log size."""
    assert extended.spread_columns is not None
    return extended.spread_columns[:, 0]
