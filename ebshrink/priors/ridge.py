"""How far to shrink a few coefficients: the prior variance of a ridge, averaged over its hyperprior.

A few coefficients say little about their variance. Its posterior often has two modes, one for no effect and one for a
large effect, and following either would make the answers jump. So the variance is integrated out, on a grid.
"""

import numpy as np

from ebshrink.numerics.mixture_weights import normalise
from ebshrink.numerics.types import Array

# What the columns explain, over what they leave. Its root is half-Cauchy (Gelman 2006): little is likely, and much is
# possible.
_MEDIAN_RATIO = 0.04
_RATIOS = _MEDIAN_RATIO * np.exp(np.arange(-7.0, 15.0))
_LOG_PRIOR = np.log(_RATIOS) / 2 - np.log1p(_RATIOS / _MEDIAN_RATIO)


def ridge_variance(scores: Array, information: Array, unit: float) -> float:
    """The prior variance that shrinks as much as the posterior over all of them does.

    The log-likelihood has these `scores` and this `information` at 0, along independent axes of the coefficients. With
    the variance `unit`, the columns would explain as much as they leave.
    """
    variances = unit * _RATIOS
    gains = np.outer(variances, information)
    log_evidence = (variances[:, None] * scores**2 / (1 + gains) - np.log1p(gains)).sum(axis=1) / 2
    weights = normalise(log_evidence + _LOG_PRIOR)[0] / (1 + gains.mean(axis=1))
    return float(weights @ variances / weights.sum())
