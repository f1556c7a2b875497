"""The methods. Each takes a Sample in working units and returns a MethodResult; this table lists them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ebshrink.likelihoods.sample import Sample
from ebshrink.methods import auto, eb, james_stein, npmle
from ebshrink.methods.result import MethodResult
from ebshrink.settings import Settings


@dataclass(frozen=True)
class Method:
    """A recipe: the prior of a group's own part, and which noise and terms go with it."""

    title: str
    fit: Callable[[Sample, Settings], MethodResult]
    needs_normal: bool = False  # so counts go through the arcsine or the square root
    has_target: bool = True
    structure: Literal["refused", "ignored", "fitted"] = "refused"  # what becomes of parents and periods
    # An adaptive method learns the noise, adds terms for factors, margins, size and the mix of rows, and fits all its
    # terms under the hyperprior. Where a table has too few groups, it keeps the raw estimates.
    adaptive: bool = False
    textbook_rows: bool = False  # its model of the rows is lme4's
    admits_infinite_sd: bool = False  # where its prior has no variance; the others give the sd that the limits imply


METHODS = {
    "auto": Method(
        "a blend of priors weighted by how well each predicts held-out groups",
        auto.fit,
        structure="fitted",
        adaptive=True,
    ),
    "raw": Method("no shrinkage", james_stein.fit_raw, structure="ignored"),
    "linear": Method("a fixed linear rule", james_stein.fit_linear, needs_normal=True),
    "js": Method("James-Stein", james_stein.fit, needs_normal=True),
    "js+": Method("positive-part James-Stein", james_stein.fit, needs_normal=True),
    "hb": Method("hierarchical Bayes", eb.fit_hierarchical, admits_infinite_sd=True),
    "eb": Method("empirical Bayes with a conjugate prior", eb.fit, structure="fitted", textbook_rows=True),
    "min-sure": Method("the normal prior with the least estimated risk", eb.fit_min_sure, needs_normal=True),
    "sparse": Method("a spike at the target with a scale mixture around it", npmle.fit_sparse),
    "npmle": Method("the nonparametric maximum-likelihood prior", npmle.fit, has_target=False),
}
