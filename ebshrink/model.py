"""A fitted model, which scores new groups."""

from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import pandas as pd

from ebshrink.errors import InputError
from ebshrink.io.file_format import FileFormat
from ebshrink.options import given, names, takes
from ebshrink.pipeline.prediction import predict, read_like
from ebshrink.pipeline.stratum import FittedModel
from ebshrink.reduce.periods import check_date_format
from ebshrink.reduce.roles import Roles
from ebshrink.settings import Settings

FIXED_ROLES = ("by", "within", "time", "covariate", "factor", "adjust", "adjust_factor", "target_column", "truth")
PREDICT_OPTIONS = (
    *(name for name in names(Roles) if name not in FIXED_ROLES),
    *names(FileFormat),
    *("level", "threshold", "fdr", "top", "lower_is_better", "seed"),
)


@dataclass(frozen=True, repr=False)
class Model(FittedModel):
    """The prior that `fit` learned, without the groups that it learned from."""

    @takes(PREDICT_OPTIONS)
    def predict(self, data: object, *, size_trend: bool = False, **options: Any) -> pd.DataFrame:
        """Score each group of `data` on its own, and return the same table as `fit`.

        The columns are those of the fitted data, unless options such as `group=` or `successes=` name others. The
        options for reading a file apply, and so do `level`, `threshold`, `fdr`, `top`, `lower_is_better` and `seed`.
        Periods are read as the fitted ones were written, unless `date_format` says otherwise.

        A new group's size often says only how long it has been watched, so `auto`'s trend in size is left out. Give
        `size_trend` where the sizes mean what the fitted ones did.
        """
        settings = replace(self.settings, **given(Settings, options))
        roles, file_format = self._roles_with(given(Roles, options)), FileFormat(**given(FileFormat, options))
        check_date_format(roles)
        return predict(self, read_like(self, data, roles, file_format), settings, size_trend=size_trend)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model as plain JSON."""
        from ebshrink.stored.files import save_model

        save_model(self, path)

    def _roles_with(self, changes: dict[str, Any]) -> Roles:
        """The fitted roles with these changes or, where the two cannot go together, with these measurements alone."""
        try:
            return replace(self.roles, **changes)
        except InputError:
            kept = ("group", "date_format", *FIXED_ROLES)
            return Roles(**{name: getattr(self.roles, name) for name in kept} | changes)

    def __repr__(self) -> str:
        return f"<ebshrink.Model: {self.settings.method} for {self.kind}, read as {' '.join(self.roles.as_options())}>"
