"""The coefficients of o-MFML: a fit of the sub-models' predictions to target-level labels (Eq. 9 of the paper)."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from omfml_ase.fit.likelihood import span_of
from qc_gen.base.errors import InputError
from qc_gen.base.frames import Array

# From predictions (labels, sub-models), free columns (labels, any), labels and MFML's signs, to the coefficients of
# the predictions and then of the free columns.
CoefficientFit = Callable[[Array, Array, Array, Array], Array]

_TAILS, _REWEIGHTINGS = 4, 5  # Student's t with 4 degrees of freedom (Lange et al., J. Am. Stat. Assoc. 84, 881).


def coefficient_fit(name: str | float) -> CoefficientFit:
    """`ols`, `ridge`, `lasso`, or the p (1 to ``inf``) of the norm to minimize.

    `ridge` and `lasso` choose their penalty. ``ridge:ALPHA`` and ``lasso:ALPHA`` take it as scikit-learn defines it.
    """
    name = str(name).lower()
    kind, colon, penalty = name.partition(":")
    if name == "ridge":
        return partial(_reweighted, partial(_least_squares, _ridge))
    if name in ("ols", "lasso"):
        return partial(_least_squares, _ordinary if name == "ols" else _lasso)
    if kind in ("ridge", "lasso") and 0 < _number(penalty) < math.inf:
        return partial(_least_squares, partial(_ridge if kind == "ridge" else _lasso, alpha=float(penalty)))
    if colon or not _number(name) >= 1:
        raise InputError(
            f"Unknown coefficient fit {name!r}. Give ols, ridge, lasso, a norm's p from 1 to inf, or a penalty above "
            "0 as in ridge:1e-6 or lasso:1e-6."
        )
    return partial(_least_norm, float(name))


def default_fit(name: str | float | None, validated: bool) -> CoefficientFit:
    """The named fit; or else the paper's on a validation set, and ridge on the fewer labels that there are without."""
    return coefficient_fit(name or ("ols" if validated else "ridge"))


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def free_columns(design: Array) -> Array:
    """The baseline's columns, fitted along with the coefficients; zeros where the labels are too few for that."""
    return design * (len(design) > 4 * np.linalg.matrix_rank(design))


def cross_validated(
    fit: CoefficientFit, predictions: Array, free: Array, labels: Array, signs: Array, blocks: Array
) -> Array:
    """The residual of each label, from coefficients fitted without its block."""
    folds, residuals = np.unique(blocks, return_inverse=True)[1] % 10, np.empty(len(labels))
    for fold in np.unique(folds):
        out = folds == fold
        coefficients = fit(predictions[~out], free[~out], labels[~out], signs)
        residuals[out] = labels[out] - np.hstack([predictions, free])[out] @ coefficients
    return residuals


def _reweighted(fit: CoefficientFit, predictions: Array, free: Array, labels: Array, signs: Array) -> Array:
    """The fit for errors with heavy tails, as a kernel model's are: a few remote frames would otherwise decide it."""
    columns, roots = np.hstack([predictions, free]), np.ones((len(labels), 1))
    coefficients = fit(predictions, free, labels, signs)
    for _ in range(_REWEIGHTINGS):
        squares = np.square(labels - columns @ coefficients)
        variance = np.average(squares, weights=roots[:, 0] ** 2) + 1e-300
        roots = np.sqrt((_TAILS + 1) / (_TAILS + squares / variance))[:, None]
        coefficients = fit(roots * predictions, roots * free, roots[:, 0] * labels, signs)
    return coefficients


def _least_squares(
    solve: Callable[[Array, Array, Array, int], Array], predictions: Array, free: Array, labels: Array, signs: Array
) -> Array:
    """Project the free columns out, and fit them to what the penalized coefficients leave."""
    inverse = np.linalg.pinv(free, rtol=1e-10)
    both = np.column_stack([predictions, labels])
    both -= free @ (inverse @ both)
    coefficients = solve(both[:, :-1], both[:, -1], signs, len(labels) - round(np.vdot(inverse.T, free)))
    return np.concatenate([coefficients, inverse @ (labels - predictions @ coefficients)])


def _ordinary(predictions: Array, labels: Array, signs: Array, freedom: int) -> Array:
    return signs + np.linalg.lstsq(predictions, labels - predictions @ signs, rcond=1e-10)[0]


def _ridge(predictions: Array, labels: Array, signs: Array, freedom: int, alpha: float | None = None) -> Array:
    """Shrunk towards MFML's signs, by `alpha` or by the penalty with the best marginal likelihood."""
    left, singular, right = np.linalg.svd(predictions, full_matrices=False)
    residual = labels - predictions @ signs
    along = left.T @ residual
    if alpha is not None:
        return signs + right.T @ (singular / (singular**2 + alpha) * along)
    if freedom < 3 or not singular[0] or not residual.any():
        return signs
    ratios = (singular / singular[0]) ** 2 / np.logspace(-10, 3, 53)[:, None]
    squares = max(residual @ residual - along @ along, 0.0) + (along**2 / (1 + ratios)).sum(axis=1)
    ratio = ratios[np.argmin(freedom * np.log(squares) + np.log1p(ratios).sum(axis=1))]
    return signs + right.T @ (ratio / (1 + ratio) * along / np.maximum(singular, 1e-300))


def _lasso(predictions: Array, labels: Array, signs: Array, freedom: int, alpha: float | None = None) -> Array:
    """Shrunk towards zero, which drops sub-models, by `alpha` or by generalized cross-validation."""
    from scipy.optimize import lsq_linear

    gram, overlap = predictions.T @ predictions, predictions.T @ labels
    if not overlap.any():
        return np.zeros_like(signs)
    root = np.linalg.inv(np.linalg.cholesky(gram + 1e-12 * np.trace(gram) * np.eye(len(gram))))
    scored = []
    for penalty in np.abs(overlap).max() * np.logspace(-8, -0.5, 16) if alpha is None else [alpha * len(labels)]:
        # The dual problem is least squares in a box. A coefficient is zero unless its dual is on the box.
        dual = lsq_linear(root * penalty, root @ overlap, bounds=(-1, 1), method="bvls")
        coefficients = root.T @ (root @ (overlap - penalty * dual.x)) * (dual.active_mask != 0)
        left = max(freedom - int(np.count_nonzero(coefficients)), 1e-3)
        scored.append((np.linalg.norm(labels - predictions @ coefficients) / left, coefficients))
    return min(scored, key=lambda pair: pair[0])[1]


def _least_norm(power: float, predictions: Array, free: Array, labels: Array, signs: Array) -> Array:
    from scipy import optimize, sparse

    columns = np.hstack([predictions, free])
    start = _least_squares(_ordinary, predictions, free, labels, signs)
    residual = labels - columns @ start
    size = np.abs(residual).max()
    if not size:
        return start
    # The step is sought in an orthonormal basis, for a residual of size one: the sub-models are nearly collinear.
    seen = span_of(columns)[0]
    basis, triangle = np.linalg.qr(columns @ seen)
    residual, (rows, count) = residual / size, basis.shape
    if power in (1, math.inf):
        slack = sparse.eye_array(rows) if power == 1 else np.ones((rows, 1))
        limits = sparse.block_array([[sparse.coo_array(basis), -slack], [sparse.coo_array(-basis), -slack]])
        costs = np.concatenate([np.zeros(count), np.ones(slack.shape[1])])
        step = optimize.linprog(costs, limits, np.concatenate([residual, -residual]), bounds=(None, None)).x[:count]
    else:

        def norm(step: Array) -> tuple[float, Array]:
            left = residual - basis @ step
            largest = np.abs(left).max()
            value = largest * np.linalg.norm(left / largest, power)
            return value, -basis.T @ (np.sign(left) * np.abs(left / value) ** (power - 1))

        step = optimize.minimize(norm, np.zeros(count), jac=True, method="BFGS", options={"gtol": 1e-9}).x
    return start + size * seen @ np.linalg.solve(triangle, step)
