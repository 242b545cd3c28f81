"""The paper's recipe in qmllib and in mfml-4-qc, written as their users would."""

import contextlib
import io
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from mfml_qc.krr import KRR
from mfml_qc.mfml import ModelMFML
from qmllib.kernels import laplacian_kernel, laplacian_kernel_symmetric
from qmllib.representations import generate_coulomb_matrix, generate_slatm, get_slatm_mbtypes
from qmllib.solvers import cho_solve
from timing import timed

from omfml_ase import Dataset
from omfml_ase.dataset import nested_draw
from qc_gen.base.frames import Array, Frames


def molecules(frames: Frames) -> list[tuple[Array, Array]]:
    """Each frame's atomic numbers and positions."""
    return [(frames.numbers[span], frames.positions[span]) for span in map(frames.span, range(len(frames)))]


def qmllib_omfml(
    data: Dataset, validation: Dataset, sigma: float, regularization: float, **_: str
) -> tuple[Callable[[Frames], Array], float]:
    """o-MFML on SLATM, with one kernel matrix for all sub-models. Gives its predictor, and the seconds of SLATM."""
    types = get_slatm_mbtypes([numbers for numbers, _ in molecules(data.frames)])

    def slatm(frames: Frames) -> Array:
        return np.array([generate_slatm(*molecule, types) for molecule in molecules(frames)])

    seconds, features = timed(lambda: slatm(data.frames))
    matrix = laplacian_kernel_symmetric(features, sigma)
    submodels = [(level, level) for level in data.levels] + list(pairwise(data.levels))
    weights = np.zeros((len(data), len(submodels)))
    for column, (level, sampled) in enumerate(submodels):
        rows = np.flatnonzero(data.mask(sampled))
        weights[rows, column] = cho_solve(matrix[np.ix_(rows, rows)], data.values[level][rows], regularization, True)

    def predictions(frames: Frames) -> Array:
        return laplacian_kernel(slatm(frames), features, sigma) @ weights

    coefficients = np.linalg.lstsq(predictions(validation.frames), validation.values[data.target])[0]
    return lambda frames: predictions(frames) @ coefficients, seconds


class MfmlCurves:
    """Learning curves from ready-made Coulomb matrices and centred labels, on the draws of `learning_curves`."""

    def __init__(
        self, data: Dataset, validation: Dataset, test: Dataset, sigma: float, regularization: float, **_: str
    ) -> None:
        self.data, self.settings = data, {"sigma": sigma, "nu": 1.5, "reg": regularization}
        self.features, self.validation, self.test = (
            np.array([generate_coulomb_matrix(z, xyz, len(z), "unsorted") for z, xyz in molecules(own.frames)])
            for own in (data, validation, test)
        )
        self.labels = {level: column - column.mean() for level, column in data.values.items()}
        mean = data.values[data.target].mean()
        self.validation_labels, self.test_labels = (own.values[data.target] - mean for own in (validation, test))

    def __call__(self, counts: Sequence[dict[str, int]], draws: int) -> list[dict[str, float]]:
        """For each set of counts, the mean test error of KRR, or of MFML (`default`) and o-MFML (`OLS`)."""
        with contextlib.redirect_stderr(io.StringIO()):  # Its progress bars cannot be switched off.
            found = [[self._errors(own, seed) for seed in range(draws)] for own in counts]
        return [{name: float(np.mean([draw[name] for draw in own])) for name in own[0]} for own in found]

    def _errors(self, counts: dict[str, int], seed: int) -> dict[str, float]:
        masks = nested_draw({level: self.data.mask(level) for level in counts}, dict(counts), seed)
        if len(counts) == 1:
            model, mask = KRR("matern", **self.settings), masks[self.data.target]
            model.train(self.features[mask], self.labels[self.data.target][mask])
            return {"KRR": np.abs(model.predict(self.test) - self.test_labels).mean()}
        labels, indices = np.empty((2, len(counts)), dtype=object)
        for place, (level, mask) in enumerate(masks.items()):
            labels[place] = self.labels[level][mask]
            indices[place] = np.column_stack([np.flatnonzero(mask), np.arange(mask.sum())])
        model = ModelMFML(kernel="matern", **self.settings)
        model.train(self.features, y_trains=labels, indexes=indices)
        optimized = model.predict(self.test, self.validation, y_val=self.validation_labels, optimiser="OLS")
        predictions = {"default": model.predict(self.test), "OLS": optimized}
        return {name: np.abs(own - self.test_labels).mean() for name, own in predictions.items()}
