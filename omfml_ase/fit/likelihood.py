"""Generalized least squares with a kernel model of the rest, and its restricted marginal likelihood."""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from omfml_ase.covariance import Covariance
from omfml_ase.fit.matrix import Matrices
from omfml_ase.fit.solver import Factor
from qc_gen.base.frames import Array
from qc_gen.base.progress import progress

_LONG_ROWS = 10_000


@dataclass(frozen=True)
class Settings:
    """All that defines a kernel fit.

    Attributes
    ----------
    regularization, force_regularization
        Added to the diagonal, for values and for gradient components.
    optimism
        The factor by which choosing these settings on the same labels makes held-out errors too small.
    point
        Where the search ended, in its own coordinates.
    """

    covariance: Covariance
    regularization: float
    force_regularization: float
    optimism: float = 1.0
    point: tuple[float, ...] = ()

    def record(self) -> dict[str, object]:
        """As plain JSON, for a model's `info`."""
        covariance = self.covariance
        return {
            "descriptor": covariance.descriptor.name,
            "kernel": covariance.kernel.name,
            "sigma": covariance.sigma,
            "class_widths": covariance.scales is not None,
            "permutations": covariance.copies,
            "regularization": self.regularization,
            "force_regularization": self.force_regularization,
            "candidate": covariance.identity,
            "point": list(self.point),
        }

    def noise(self, is_gradient: Array) -> Array:
        """The regularization of each row."""
        return np.where(is_gradient, self.force_regularization, self.regularization)

    def factor(self, matrices: Matrices, more_noise: Array | float = 0.0) -> Factor:
        """Build and factor the matrix."""
        noise = self.noise(matrices.is_gradient) + more_noise
        long = len(noise) > _LONG_ROWS
        with progress(f"Solving for {matrices.forecast(self.covariance)}", None) if long else nullcontext():
            return Factor(lambda: matrices(self.covariance), lambda _: noise)


class Regression:
    """labels = columns . coefficients + a Gaussian process, whose amplitude is fitted too.

    Attributes
    ----------
    basis
        Orthonormal, spanning the whitened columns.
    white
        The whitened residual.
    deviance
        Minus the logarithm of the restricted likelihood, up to a constant that depends on the columns alone.
    """

    def __init__(self, factor: Factor, columns: Array, labels: Array) -> None:
        white = factor.whiten(np.column_stack([columns, labels]))
        self.basis, self._triangle = np.linalg.qr(white[:, :-1])
        self._projection = self.basis.T @ white[:, -1]
        self.white = white[:, -1] - self.basis @ self._projection
        self.freedom = max(len(labels) - columns.shape[1], 1)
        self.amplitude = max(float(self.white @ self.white) / self.freedom, 1e-300)
        self.weights = factor.unwhiten(self.white)
        self.deviance = 0.5 * (self.freedom * np.log(self.amplitude) + factor.log_determinant)
        self.deviance += np.log(np.abs(self._triangle.diagonal())).sum()

    @property
    def coefficients(self) -> Array:
        """Of the columns."""
        return np.linalg.solve(self._triangle, self._projection)

    def explained(self, inverse: Array) -> Array:
        """What to take from columns of inv(L), so that held-out residuals fit the coefficients again too."""
        # Not quite all of the projection goes, or a block that alone fixes a coefficient would be singular.
        return self.basis @ ((1 - 1e-5) * (self.basis.T @ inverse))

    @property
    def significance(self) -> Array:
        """Each coefficient over its standard error."""
        return np.abs(self.coefficients) / np.linalg.norm(np.linalg.inv(self._triangle), axis=1) / self.amplitude**0.5


def span_of(columns: Array) -> tuple[Array, Array]:
    """Orthonormal bases of the combinations of `columns` that are not zero and of those that are, as columns."""
    values, vectors = np.linalg.eigh(columns.T @ columns)
    seen = values > 1e-11 * values.max()
    return vectors[:, seen], vectors[:, ~seen]
