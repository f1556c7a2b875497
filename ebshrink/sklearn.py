"""A scikit-learn transformer that encodes categories by their shrunken target means. It needs `ebshrink[sklearn]`."""

from numbers import Integral
from typing import Any, Literal, Self, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ebshrink.errors import InputError
from ebshrink.io.file_format import FileFormat
from ebshrink.likelihoods.sample import TooFewGroupsError
from ebshrink.numerics.types import Array, Rows
from ebshrink.pipeline.fitting import fit_strata
from ebshrink.pipeline.stratum import estimates
from ebshrink.reduce.reading import reduce_table
from ebshrink.reduce.roles import Roles
from ebshrink.settings import MethodName, Settings, require

try:
    from sklearn import get_config
    from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
    from sklearn.model_selection import KFold, StratifiedKFold, check_cv
    from sklearn.preprocessing import OrdinalEncoder
    from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
    from sklearn.utils.validation import (
        check_array,
        check_consistent_length,
        check_is_fitted,
        column_or_1d,
        validate_data,
    )
except ImportError as error:
    raise ImportError("ShrinkageEncoder needs scikit-learn 1.6 or later: pip install 'ebshrink[sklearn]'") from error

Objects = np.ndarray[Any, Any]
TargetType = Literal["auto", "continuous", "binary", "multiclass"]
_FEWEST_REPEATS = 3
_FEWEST_FOR_AUTO = 4  # levels; with fewer, `auto` does not shrink


class ShrinkageEncoder(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Replace each category with the empirical Bayes estimate of its mean target.

    `fit_transform` encodes each fold from the other folds, so that no row sees its own target; it therefore differs
    from `fit(X, y).transform(X)`. Missing values of every kind are one level, and an unseen level gets the prior's
    mean. A multiclass target gives each column one output for each class: its shrunken share, against all the rest.

    Args:
        method: How to shrink, as in `ebshrink.fit`.
        target_type: "continuous", "binary" or "multiclass". "auto" takes text, a pandas categorical and 0/1 for
            classes, and other numbers for amounts.
        cv: The number of folds, or a scikit-learn splitter whose test sets hold each row once.
        shuffle, random_state: Whether and how rows are shuffled into a number of folds.

    Attributes:
        categories_: For each column, its levels.
        encodings_: For each output, the encoding of each level. A column's classes are next to each other.
        priors_: For each output, the encoding of an unseen level.
        target_type_: What the target was taken for.
        classes_: The target's classes, or None if it is continuous. Of two, the second counts as 1.
    """

    def __init__(
        self,
        *,
        method: MethodName = "auto",
        target_type: TargetType = "auto",
        cv: Any = 5,
        shuffle: bool = True,
        random_state: Any = None,
    ) -> None:
        self.method = method
        self.target_type = target_type
        self.cv = cv
        self.shuffle = shuffle
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn the encodings from all the rows. To encode those same rows, use `fit_transform`."""
        self._fit(X, y)
        return self

    def fit_transform(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None, **params: Any) -> Array:
        """Fit, and encode each row without its own fold. `groups` and any other metadata go to the splitter."""
        params |= {} if groups is None else {"groups": groups}
        if get_config()["enable_metadata_routing"]:
            params = process_routing(self, "fit_transform", **params).splitter.split
        codes, target = self._fit(X, y)
        folds = list(self._splitter(target).split(codes, target, **params))
        if not np.array_equal(np.sort(np.concatenate([held for _, held in folds])), np.arange(len(target))):
            raise InputError("The test sets of cv must hold each row exactly once.")
        encoded = np.empty((len(target), len(self.encodings_)))
        for train, held in folds:
            encoded[held] = _looked_up(self._means(codes[train], target[train]), codes[held])
        return encoded

    def transform(self, X: ArrayLike) -> Array:
        """Encode new rows."""
        check_is_fitted(self)
        cells = _cells(X)
        validate_data(self, X, reset=False, skip_check_array=True)
        return _looked_up(list(map(np.append, self.encodings_, self.priors_)), self._codes(cells))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Objects:
        """The columns' names or, for a multiclass target, `column_class` for each column and class."""
        names: Objects = super().get_feature_names_out(input_features)
        if self.target_type_ != "multiclass":
            return names
        return np.array([f"{name}_{each}" for name in names for each in self.classes_], dtype=object)

    def get_metadata_routing(self) -> Any:
        """Tell scikit-learn that `fit_transform` takes whatever the splitter asks for."""
        mapping = MethodMapping().add(caller="fit_transform", callee="split")
        return MetadataRouter(owner=type(self).__name__).add(splitter=self.cv, method_mapping=mapping)

    def _fit(self, X: ArrayLike, y: ArrayLike) -> tuple[Rows, Array]:
        Settings(self.method)
        kinds = get_args(TargetType)
        require(self.target_type in kinds, "target_type", self.target_type, f"one of {', '.join(kinds)}")
        validate_data(self, X, y, skip_check_array=True)
        cells = _cells(X)
        self._ordinal = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
        self.categories_ = self._ordinal.set_output(transform="default").fit(cells).categories_
        codes = self._codes(cells)
        target, self.target_type_, self.classes_ = _read_target(y, self.target_type)
        check_consistent_length(codes, target)
        means = self._means(codes, target)
        self.encodings_, self.priors_ = [each[:-1] for each in means], np.array([each[-1] for each in means])
        return codes, target

    def _codes(self, cells: Objects) -> Rows:
        """Each cell's place among its column's levels, or −1. NaN is the last level where there is one."""
        codes = self._ordinal.transform(cells)
        return np.where(np.isnan(codes), [len(levels) - 1 for levels in self.categories_], codes).astype(np.intp)

    def _means(self, codes: Rows, target: Array) -> list[Array]:
        """For each output, the estimates that these rows give."""
        outcomes = (
            [target == each for each in range(len(self.classes_))] if self.target_type_ == "multiclass" else [target]
        )
        return [
            _shrunken_means(column, outcome.astype(np.float64), len(levels), self.method)
            for column, levels in zip(codes.T, self.categories_, strict=True)
            for outcome in outcomes
        ]

    def _splitter(self, target: Array) -> Any:
        if not isinstance(self.cv, Integral):
            return check_cv(self.cv)
        stratify = self.target_type_ != "continuous" and np.unique(target, return_counts=True)[1].min() >= self.cv
        folds = StratifiedKFold if stratify else KFold
        return folds(self.cv, shuffle=self.shuffle, random_state=self.random_state if self.shuffle else None)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.allow_nan = tags.target_tags.required = True
        return tags


def _cells(X: Any) -> Objects:
    """The table as objects, with NaN for None, NaT and NA, which scikit-learn would keep apart or refuse."""
    if not isinstance(X, pd.DataFrame):
        # Without a dtype of its own, a NaN among text would become the text "nan".
        X = pd.DataFrame(check_array(X, dtype=None if hasattr(X, "dtype") else object, ensure_all_finite=False))
    return np.where(X.isna(), np.nan, X.astype(object))


def _read_target(y: Any, wanted: TargetType) -> tuple[Array, TargetType, Any]:
    """The target as amounts or as each row's place among the classes, then its type, and its classes or None."""
    is_frame = isinstance(y, pd.DataFrame)
    is_categorical = isinstance(y.dtypes.iloc[0] if is_frame else getattr(y, "dtype", None), pd.CategoricalDtype)
    values = pd.Series(column_or_1d(np.asarray(y), warn=True)).infer_objects()
    if values.isna().any() or values.isin([np.inf, -np.inf]).any():
        raise InputError("The target y contains NaN or infinity.")
    classes, places = np.unique(values.to_numpy(), return_inverse=True)
    is_numeric = pd.api.types.is_numeric_dtype(values)
    if wanted == "auto":
        are_amounts = is_numeric and not is_categorical and classes.tolist() != [0, 1]
        wanted = "continuous" if are_amounts else "binary" if len(classes) <= 2 else "multiclass"
    if wanted == "continuous":
        if not is_numeric:
            raise InputError("A continuous target must hold numbers. For classes, leave target_type as 'auto'.")
        return values.to_numpy(dtype=np.float64), wanted, None
    if wanted == "binary" and len(classes) != 2:
        raise InputError(f"A binary target must have two classes, but y has {len(classes)}.")
    return places.astype(np.float64), wanted, classes


def _looked_up(means: list[Array], codes: Rows) -> Array:
    """Each output's estimate for each row. A code of −1 takes the last, which is that of an unseen level."""
    columns = np.repeat(codes.T, len(means) // codes.shape[1], axis=0)
    return np.column_stack([table[column] for table, column in zip(means, columns, strict=True)])


def _shrunken_means(codes: Rows, target: Array, levels: int, method: MethodName) -> Array:
    """An estimate for each level, and after them one for a level with no rows."""
    sizes = np.bincount(codes, minlength=levels + 1)
    seen, means = np.count_nonzero(sizes), np.full(levels + 1, target.mean())
    if seen in (1, len(target)):  # nothing tells the differences between levels from noise
        return means
    one_row = means.copy()
    one_row[codes] = target
    if (one_row[codes] == target).all():  # no level varies, which takes repeats of the rarer values to believe
        values, counts = np.unique(target, return_counts=True)
        rarer = codes[target != values[counts.argmax()]]
        if len(rarer) >= _FEWEST_REPEATS + 2 * len(np.unique(rarer)):
            return one_row
        if values.tolist() != [0, 1]:
            return means
    rows = pd.DataFrame({"level": np.append(np.cumsum(sizes > 0)[codes], seen + 1), "y": np.append(target, np.nan)})
    method = "eb" if method == "auto" and seen < _FEWEST_FOR_AUTO else method
    reduced = reduce_table(rows, Roles(group=("level",), value="y"), FileFormat())
    try:
        fits = fit_strata(reduced, Settings(method))
    except TooFewGroupsError:
        fits = fit_strata(reduced, Settings("eb"))
    shrunk = np.nan_to_num(estimates(fits), nan=target.mean())
    means[:] = shrunk[-1]
    means[sizes > 0] = shrunk[:-1]
    return means
