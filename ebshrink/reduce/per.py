"""Rates for so many units of exposure.

The exposure is counted in those units as soon as it is read. Every rate that follows is then in them too, and so is
every rate that the user gives. Only the sizes that are shown have to be the user's own again.
"""

from dataclasses import replace

from ebshrink.errors import InputError
from ebshrink.likelihoods.poisson import Rates
from ebshrink.notes import Note
from ebshrink.reduce.reduced import Reduced


def in_units_of_exposure(reduced: Reduced) -> Reduced:
    """The same groups, with `per` units of their exposure as one."""
    if (per := reduced.roles.per) is None:
        return reduced
    if reduced.kind != "rates":
        shares = reduced.kind in ("proportions", "binary")
        hint = " For a rare outcome, give its count as --events and the trials as --exposure." if shares else ""
        raise InputError(f"--per is for rates, so it needs --events with --exposure.{hint}")
    given, mix = reduced.groups, reduced.case_mix
    assert isinstance(given, Rates)
    groups = replace(given, size=given.size / per)
    if given.count_squares is not None and given.size_squares is not None:
        groups = replace(groups, count_squares=given.count_squares * per, size_squares=given.size_squares / per**2)
    if given.row_sizes is not None:
        groups = replace(groups, row_sizes=given.row_sizes / per)
    if mix:
        mix = replace(mix, rows=replace(mix.rows, value=mix.rows.value * per, weight=mix.rows.weight / per))
    if (planned := reduced.planned) is not None:
        reduced = replace(reduced, planned=planned.assign(**(planned[["size", "row size"]] / per)))
    notes = (*reduced.notes, Note("rates_per", per=per, column=reduced.roles.exposure))
    return replace(reduced, groups=groups, case_mix=mix, exposure=given.size, notes=notes)
