"""The methods. Each takes a Sample in working units and returns a MethodResult; this table lists them."""

from collections.abc import Callable
from dataclasses import dataclass

from ebshrink.likelihoods.sample import Sample
from ebshrink.methods import auto, eb, james_stein, npmle
from ebshrink.methods.result import MethodResult
from ebshrink.settings import Settings


@dataclass(frozen=True)
class Method:
    """A way to fit a rule, and what the pipeline must know of it."""

    title: str
    fit: Callable[[Sample, Settings], MethodResult]
    needs_normal: bool = False  # so counts go through the arcsine or the square root
    has_target: bool = True


METHODS = {
    "auto": Method("a blend of priors weighted by how well each predicts held-out groups", auto.fit),
    "raw": Method("no shrinkage", james_stein.fit_raw),
    "linear": Method("a fixed linear rule", james_stein.fit_linear, needs_normal=True),
    "js": Method("James-Stein", james_stein.fit, needs_normal=True),
    "js+": Method("positive-part James-Stein", james_stein.fit, needs_normal=True),
    "hb": Method("hierarchical Bayes", eb.fit_hierarchical),
    "eb": Method("empirical Bayes with a conjugate prior", eb.fit),
    "min-sure": Method("the normal prior with the least estimated risk", eb.fit_min_sure, needs_normal=True),
    "sparse": Method("a spike at the target with a scale mixture around it", npmle.fit_sparse),
    "npmle": Method("the nonparametric maximum-likelihood prior", npmle.fit, has_target=False),
}
