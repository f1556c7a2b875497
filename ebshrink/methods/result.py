"""What a method returns."""

from dataclasses import dataclass, field

from ebshrink.notes import Note
from ebshrink.numerics.types import Array
from ebshrink.priors.rule import Rule


@dataclass(frozen=True)
class MethodResult:
    """The rule that scores groups, and what was learned on the way, all in working units."""

    rule: Rule
    coefficients: Array | None = None
    covariance: Array | None = None
    spread: float | None = None  # of a conjugate prior
    noise: float = 1.0  # σ² over the pooled σ²
    sure: float | None = None
    df: float | None = None
    shapes: dict[str, float] = field(default_factory=dict)  # the share of each shape of prior in a blend
    size_trend: bool = False  # whether the target follows the groups' sizes
    notes: tuple[Note, ...] = ()
