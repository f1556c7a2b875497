"""The figures of a comparison and of a table of risks."""

from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from ebshrink.report.figures.canvas import compose
from ebshrink.report.figures.diagnostics import method_risks, risk_curves


def comparison_figure(frame: pd.DataFrame) -> Figure:
    """What `compare` returned: each method's estimated error, and its actual error where that is known."""
    return compose([partial(method_risks, frame=frame)])


def risk_figure(frame: pd.DataFrame) -> Figure:
    """What `risk` returned: a curve for each rule."""
    return compose([partial(risk_curves, frame=frame)])
