"""The frames whose labels lower a stage's variance most per CPU second."""

from dataclasses import replace

import numpy as np
from scipy.linalg import blas

from omfml_ase.covariance import Gram
from omfml_ase.fit.solver import Factor
from omfml_ase.model import Model
from omfml_ase.planning.stages import arranged, stage_settings
from qc_gen.base.frames import Array, Frames

_MOST_KNOWN, _MOST_CHOSEN, _FEWEST_CANDIDATES, _REFERENCES = 2000, 800, 384, 384
# Relative to the prior variance. Below it, rounding would decide between the candidates.
_LEAST_NOISE = 1e-9
# At its fitted width the kernel is nearly a polynomial, whose best frames all lie on the rim, where few others are.
_NARROWING = 0.2


def most_useful(
    model: Model, level: str, frames: Frames, known: Array, options: Array, seconds: Array, count: int
) -> Array:
    """`count` of the `options`, the best first, for a level that has labels on the `known` frames.

    Each is the one that takes most from the Gaussian-process variance, summed over a sample of the options, per
    second. The stages are independent, so the target's variance falls by that times the stage's weight squared.
    A frame counts by its value alone: its forces would make the matrices 3N times as wide.

    Parameters
    ----------
    known, options : indices into `frames`
        The options in a random order, since only the first few times `count` are looked at.
    seconds : (frames,)
        The cost of each.
    """
    if count <= 0 or count >= len(options):
        return options[: max(count, 0)]
    picks, known = min(count, _MOST_CHOSEN), known[:_MOST_KNOWN]
    candidates = options[: max(_FEWEST_CANDIDATES, 3 * picks)]
    matrix, noise = _prior(model, level, frames.take(np.concatenate([known, candidates])))
    own = matrix[len(known) :, len(known) :]
    if len(known):
        factor = Factor(matrix[: len(known), : len(known)].copy, lambda diagonal: np.full_like(diagonal, noise))
        white = factor.whiten(matrix[: len(known), len(known) :])
        own = own - white.T @ white
    chosen = candidates[_greedy(own, noise, seconds[candidates], picks)]
    return np.concatenate([chosen, options[~np.isin(options, chosen)]])[:count]


def _prior(model: Model, level: str, frames: Frames) -> tuple[Array, float]:
    """The stage's kernel matrix, narrowed, with that of the baseline's columns, and its noise."""
    settings = stage_settings(model, level)
    covariance, baseline = replace(settings.covariance, sigma=_NARROWING * settings.covariance.sigma), model.baseline
    if model.vector:
        covariance, baseline = replace(covariance, pooling="sum"), replace(baseline, pooling="sum")
    frames = arranged(model, frames)
    features, design = covariance.descriptor.features(frames), baseline.design(frames)
    matrix = Gram(covariance, frames, features)(frames, features)
    size = float(matrix.diagonal().mean())
    matrix += size / np.vecdot(design, design).mean() * (design @ design.T)
    return matrix, max(settings.regularization, _LEAST_NOISE * size)


def _greedy(covariance: Array, noise: float, seconds: Array, count: int) -> list[int]:
    """A Cholesky factorization whose pivots are chosen by the variance that they remove from the first rows."""
    references, variances = np.array(covariance[:_REFERENCES], order="F"), covariance.diagonal().copy()
    columns, chosen = np.zeros((count, len(covariance))), list[int]()
    for step in range(count):
        gains = np.einsum("ij,ij->j", references, references) / (variances.clip(0) + noise) / seconds
        gains[chosen] = -1.0
        chosen.append(best := int(gains.argmax()))
        column = (covariance[best] - columns[:step, best] @ columns[:step]) / np.sqrt(max(variances[best], 0) + noise)
        references = blas.dger(-1.0, column[:_REFERENCES], column, a=references, overwrite_a=True)
        columns[step], variances = column, variances - column**2
    return chosen
