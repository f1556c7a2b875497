"""Fitting a method to reduced data, one stratum at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from ebshrink.errors import InputError
from ebshrink.likelihoods.groups import TextbookNoise, UnknownNoiseError
from ebshrink.likelihoods.sample import TooFewGroupsError
from ebshrink.likelihoods.scale import Scale
from ebshrink.methods import METHODS
from ebshrink.methods.auto import trend_sizes
from ebshrink.methods.james_stein import Unshrunk
from ebshrink.methods.result import MethodResult
from ebshrink.noise import learn_noise
from ebshrink.notes import Note
from ebshrink.numerics.blocks import serial_blas
from ebshrink.numerics.search import NotConvergedError
from ebshrink.numerics.types import Rows
from ebshrink.pipeline.adjustment import LearnedAdjustment, learn_adjustment
from ebshrink.pipeline.strata import Key, Subtable, describe, split
from ebshrink.pipeline.stratum import Obstacle, Placement, Stratum, to_sample
from ebshrink.pipeline.structure.learning import check_structure, learn_structure, shrunken_factors
from ebshrink.pipeline.target import Target, lacking_covariates
from ebshrink.processes import run_all
from ebshrink.reduce.reduced import Reduced
from ebshrink.reduce.roles import Roles
from ebshrink.settings import Settings
from ebshrink.wording.methods import unknown_noise

T = TypeVar("T")


@dataclass(frozen=True)
class StratumFit(Placement):
    """The groups that a prior was fitted to, and what the method learned on the way."""

    result: MethodResult
    adjustment: LearnedAdjustment | None = None

    def for_new_groups(self) -> Stratum:
        """The stratum as it is stored. Where its prior has a trend in size, one without is fitted too."""
        if not trend_sizes(self.stratum.rule):
            return self.stratum
        with serial_blas():
            flat = METHODS["auto"].fit(self.sample[self.observed.informative & ~self.unshrunk], Settings(target="mean"))
        return replace(self.stratum, untrended_rule=flat.rule)


def check_target(roles: Roles, settings: Settings) -> None:
    """At most one kind of target may be asked for, and only of a method that has one."""
    check_structure(roles, settings)
    given = {
        "--target": settings.target is not None,
        "--target-column": roles.target_column is not None,
        "--covariate" if roles.covariate else "--factor": bool(roles.covariate or roles.factor),
    }
    named = [option for option, present in given.items() if present]
    if len(named) > 1:
        raise InputError(f"{named[0]} and {named[1]} each set what the groups are shrunk toward; give only one.")
    if named and not METHODS[settings.method].has_target:
        raise InputError(f"{settings.method} has no target, so it cannot take {named[0]}; try --method auto or sparse.")


def fit_strata(reduced: Reduced, settings: Settings) -> list[StratumFit]:
    """Each stratum's fit."""
    return for_each_stratum(fit_stratum, reduced, settings)


def for_each_stratum(work: Callable[[Subtable, Settings], T], reduced: Reduced, settings: Settings) -> list[T]:
    """The results of some work that begins with `fit_stratum`."""
    try:
        reduced.groups.pooled_sigma()
    except UnknownNoiseError as error:  # no stratum at all can tell its noise
        raise InputError(unknown_noise(error.constant)) from None
    return run_all(lambda subtable: work(subtable, settings), split(reduced), "Fitting")


@serial_blas()
def fit_stratum(subtable: Subtable, settings: Settings) -> StratumFit:
    """A stratum with too little data keeps its raw estimates. So does a whole table, but only under `auto`."""
    (key, rows, part), adjustment = subtable, None
    by = part.roles.by
    try:
        part, adjustment = learn_adjustment(part, settings)
        fit = _fit_method(key, rows, part, settings, learns_noise=settings.method == "auto")
    except (TooFewGroupsError, UnknownNoiseError) as error:
        if not by and settings.method != "auto":
            raise
        fit = _keep_raw(key, rows, part, settings, error)
    except InputError as error:
        where = f"Where {describe(by, key)}: " if by else ""
        advice = " Check the data for extreme values, or try --method js+." * isinstance(error, NotConvergedError)
        raise InputError(f"{where}{error}{advice}") from None
    if adjustment is None:
        return fit
    return replace(fit, stratum=replace(fit.stratum, adjustment=adjustment.named), adjustment=adjustment)


def _fit_method(key: Key, rows: Rows, part: Reduced, settings: Settings, *, learns_noise: bool) -> StratumFit:
    method = METHODS[settings.method]
    plain = part.adjusted.plain if part.adjusted else None
    noise = learn_noise(part.groups, plain) if learns_noise else TextbookNoise(part.groups.pooled_sigma())
    observed = noise.likelihood(part.groups)
    scale = Scale.choose(part.groups, observed, stabilise=method.needs_normal)
    shrunken = shrunken_factors(part, settings)
    regressors = [name for name in part.roles.columns("covariate", "factor") if name not in shrunken]
    usable = observed.informative & ~lacking_covariates(part, regressors)
    target = Target.learn(part, settings.target, regressors, usable)
    sample = to_sample(part, observed, noise, scale, target)
    fitted = sample if usable.all() else sample[usable]
    target.check_independent(fitted.columns)
    if settings.tau2:
        settings = replace(settings, tau2=settings.tau2 / scale.unit**2)
    learned, notes = learn_structure(part, sample, scale.unit, settings)
    if learned:
        stratum = Stratum(key, noise, scale, target, learned.result.rule, structure=learned.structure)
        return StratumFit(stratum, rows, part, observed, learned.sample, learned.result, learned=learned)
    result = method.fit(fitted, settings)
    result = replace(result, notes=(*notes, *result.notes))
    return StratumFit(Stratum(key, noise, scale, target, result.rule), rows, part, observed, sample, result)


def _keep_raw(key: Key, rows: Rows, part: Reduced, settings: Settings, error: InputError) -> StratumFit:
    obstacle: Obstacle
    if isinstance(error, UnknownNoiseError):
        result = MethodResult(Unshrunk(np.zeros(0), None))
        placement = Stratum(key, TextbookNoise(), Scale(), Target(), result.rule).place(rows, part)
        fit = StratumFit(**vars(placement), result=result)
        obstacle, note = "its noise is unknown", Note("unknown_noise", constant=error.constant)
    else:
        roles = replace(part.roles, covariate=(), factor=())
        raw = Settings("raw", target=settings.target)
        fit = _fit_method(key, rows, replace(part, roles=roles), raw, learns_noise=settings.method == "auto")
        obstacle, note = "too few groups", Note("too_few_groups", reason=str(error))
    stratum = replace(fit.stratum, obstacle=obstacle)
    return replace(fit, stratum=stratum, part=part, result=replace(fit.result, notes=(note,)))
