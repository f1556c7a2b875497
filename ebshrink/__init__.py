"""Empirical Bayes shrinkage for tables of noisy group results."""

from importlib import import_module
from typing import TYPE_CHECKING

from ebshrink.errors import InputError

if TYPE_CHECKING:
    from ebshrink.api import compare, fit, load
    from ebshrink.arrays import james_stein
    from ebshrink.diagnostics.curves import risk
    from ebshrink.diagnostics.stein import sure
    from ebshrink.examples import example
    from ebshrink.result import Fit, Model

__version__ = "0.3.0"
__all__ = ["Fit", "InputError", "Model", "compare", "example", "fit", "james_stein", "load", "risk", "sure"]

# Names load on first use, so that `ebshrink --help` imports neither pandas nor scipy.
_HOMES = {
    "Fit": "result",
    "Model": "result",
    "compare": "api",
    "example": "examples",
    "fit": "api",
    "james_stein": "arrays",
    "load": "api",
    "risk": "diagnostics.curves",
    "sure": "diagnostics.stein",
}


def __getattr__(name: str) -> object:
    if name == "sklearn":
        return import_module("ebshrink.sklearn")
    if name not in _HOMES:
        raise AttributeError(f"module 'ebshrink' has no attribute {name!r}")
    return getattr(import_module(f"ebshrink.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
