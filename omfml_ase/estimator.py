"""The kernel models as a scikit-learn regressor, for users who bring their own features."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from omfml_ase.dataset import Dataset
from omfml_ase.descriptors.base import Descriptor
from omfml_ase.training import train
from qc_gen.base.errors import InputError, import_extra
from qc_gen.base.frames import Array, Frames

import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.metrics import get_scorer  # noqa: E402
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, validate_data  # noqa: E402


@dataclass
class GivenFeatures(Descriptor):
    """The rows of a user's matrix, which the frames carry along."""

    name: str = "features"
    builtin = False

    def features(self, frames: Frames) -> Array:
        return frames.info["features"]


class MultifidelityRegressor(RegressorMixin, BaseEstimator):
    """Predicts the last column of `y` from features, with the help of its other columns: the cheaper levels.

    Parameters
    ----------
    method, kernel, sigma, regularization, coefficients, seed
        As for `train`. What is None is chosen from the data.

    Attributes
    ----------
    info_
        What was chosen and fitted, as `Model.info`. Its levels are named ``column 0``, ``column 1``, and so on.
    """

    def __init__(
        self,
        method: str = "auto",
        *,
        kernel: str | None = None,
        sigma: float | None = None,
        regularization: float | None = None,
        coefficients: str | float | None = None,
        seed: int = 0,
    ) -> None:
        self.method = method
        self.kernel = kernel
        self.sigma = sigma
        self.regularization = regularization
        self.coefficients = coefficients
        self.seed = seed

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : (samples, features)
        y : (samples,) or (samples, levels)
            The cheapest level first and the target last, with NaN where a label was not computed.
        groups : (samples,)
            Samples of one group, such as a stretch of a trajectory, are held out together.
        X_val, y_val
            A validation set with labels of the target, as for `train`.
        """
        features = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        labels = _columns(y)
        check_consistent_length(features, labels, groups)
        levels = [f"column {index}" for index in range(labels.shape[1])]
        if (X_val is None) != (y_val is None):
            raise InputError("A validation set needs both X_val and y_val. Give both, or neither.")
        validation = None
        if y_val is not None:
            check_consistent_length(X_val, y_val)
            validation = _dataset(self._features(X_val), {levels[-1]: _columns(y_val)[:, -1]})
        data = _dataset(features, dict(zip(levels, labels.T, strict=True)), groups).select()
        self.model_ = train(data, descriptor=GivenFeatures(), validation=validation, **self.get_params())
        self.info_ = self.model_.info
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """The target's values (samples,) and, with `return_std`, the standard deviations of their errors."""
        check_is_fitted(self, "model_")
        prediction = self.model_.serve(_frames(self._features(X)), uncertainty=return_std)
        return (prediction.values, prediction.uncertainty) if return_std else prediction.values

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R^2 on the samples that have a label of the target."""
        return _score("r2", self, X, y, sample_weight)

    def _features(self, X: ArrayLike | None) -> Array:
        return validate_data(self, X, dtype=np.float64, reset=False)


def target_scorer(scoring: str) -> Callable[..., float]:
    """One of scikit-learn's scorers, such as ``neg_mean_absolute_error``, on the target's labels in a `y` of levels."""
    get_scorer(scoring)  # A misspelt name is refused now, and not inside a search, which would only warn.
    return partial(_score, scoring)


def _score(scoring: str, estimator: Any, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
    target = _columns(y)[:, -1]
    known = ~np.isnan(target)
    if not known.any():
        raise InputError("None of these samples has a label of the target. Shuffle the folds: KFold(shuffle=True).")
    weights = None if sample_weight is None else np.asarray(sample_weight)[known]
    rows = X[known] if hasattr(X, "shape") else np.asarray(X)[known]
    return get_scorer(scoring)(estimator, rows, target[known], sample_weight=weights)


def _columns(y: ArrayLike | None) -> Array:
    """The labels as (samples, levels)."""
    if y is None:
        raise InputError("MultifidelityRegressor requires y to be passed, but the target y is None.")
    labels = check_array(y, dtype=np.float64, ensure_2d=False, ensure_all_finite="allow-nan", input_name="y")
    return labels.reshape(len(labels), -1)


def _frames(features: Array) -> Frames:
    """A placeholder atom for each sample."""
    count = len(features)
    return Frames(np.full(count, 2), np.zeros((count, 3)), np.arange(count + 1), {"features": features})


def _dataset(features: Array, values: dict[str, Array], groups: ArrayLike | None = None) -> Dataset:
    for level, column in values.items():
        if np.isnan(column).all():
            raise InputError(f"The labels' {level} is all NaN. Remove it or, in a search, use KFold(shuffle=True).")
    blocks = np.arange(len(features)) if groups is None else np.unique(groups, return_inverse=True)[1]
    return Dataset(_frames(features), "y", values, {}, False, blocks)
