"""A safety net that skewed noise cannot pass for a real outlier in."""

from dataclasses import dataclass

import numpy as np

from ebshrink.likelihoods.sample import Sample
from ebshrink.priors.mixture import Mixture, Placed, Weighed

_SKEWED_REACH = 20.0  # standard deviations; skewed noise alone can put a group nearly this far out
_PLAINLY_FAR = 2.5  # in the group's own standard errors, which a wild row inflates along with its mean


@dataclass(frozen=True)
class WaryNet(Mixture):
    """Its log credit is lowered by `wariness`, but for a group whose own rows put it plainly far from the target."""

    wariness: float = 0.0

    @classmethod
    def over(cls, net: Mixture, sample: Sample) -> Mixture:
        """The net, as wary as the noise is skewed."""
        wariness = _SKEWED_REACH**2 / 2 * (1 - sample.likelihood.symmetry) ** 2
        return cls(**vars(net), wariness=wariness) if wariness else net

    def weighed(self, sample: Sample, placed: Placed) -> Weighed:
        data, plain = sample.likelihood, super().weighed(sample, placed)
        distance = np.minimum(np.abs(data.unshrunk()[0] - placed.target[0]) / data.raw_se() / _PLAINLY_FAR, 5)
        doubt = self.wariness * np.exp(-(np.where(data.informative, distance, 0) ** 4))
        return plain._replace(log_credit=plain.log_credit - doubt)
