"""Absorption line shapes of one state in the Condon approximation, with unit area, against the energy in eV."""

import numpy as np
from ase.units import kB
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter1d
from scipy.signal import czt

from omfml_ase.parallel import spans
from omfml_ase.spectra.correlation import HBAR, Curve, cosine_transform, require_positive
from qc_gen.base.errors import InputError
from qc_gen.base.frames import Array

BROADENING = 0.02  # eV
_MAX_POINTS = 40_000


def ensemble_line_shape(energies: ArrayLike, broadening: float = BROADENING) -> Curve:
    """The mean of Gaussians of standard deviation `broadening`, one at each excitation energy."""
    energies = np.ravel(energies)[np.isfinite(np.ravel(energies))]
    grid = _grid(energies.min() - 6 * broadening, energies.max() + 6 * broadening, broadening)
    step = grid[1] - grid[0]
    # Each energy is shared between the two nearest points, which keeps the mean exact.
    below, share = np.divmod((energies - grid[0]) / step, 1)
    weights = np.bincount(np.concatenate([below, below + 1]).astype(int), np.concatenate([1 - share, share]), len(grid))
    return Curve(
        grid, gaussian_filter1d(weights, broadening / step, mode="constant", truncate=6) / len(energies) / step
    )


def cumulant_line_shape(mean: float, correlation: Curve, temperature: float, broadening: float = BROADENING) -> Curve:
    """The second-order cumulant line shape, which has vibronic structure, from the energy's mean and `autocorrelation`.

    I(E) = Re integral from 0 of exp(i (E - mean) t / hbar - g(t) - (broadening t / hbar)^2 / 2) dt / (pi hbar), with
    g(t) = integral of J(w) / (hbar w^2) [coth(hbar w / 2kT) (1 - cos wt) + i (sin wt - wt)] dw.
    """
    require_positive("temperature", temperature)
    require_positive("broadening", broadening)
    duration = 6 * HBAR / broadening
    if duration / correlation.x[1] > 10 * _MAX_POINTS:
        raise InputError(f"A broadening of {broadening:g} eV is too narrow for so short a time step. Widen it.")
    frequencies, spectrum = cosine_transform(correlation, duration)
    # Each grid point stands for a mode with this reorganization energy; the ends count half.
    shares = spectrum * frequencies[1] / (np.pi * kB * temperature)
    shares[[0, -1]] /= 2
    frequencies[0] = 1e-6 * frequencies[1]
    thermal = 1 / np.tanh(HBAR * frequencies / (2 * kB * temperature))
    # Eight standard deviations, and room for one quantum of a weakly coupled X-H stretch.
    reach = 8 * np.sqrt(abs(shares @ (HBAR * frequencies * thermal)) + broadening**2) + 0.5
    grid = _grid(mean - reach, mean + reach, broadening)
    step = np.pi * HBAR / (2 * reach)
    times = np.arange(0, duration, step)
    exponent = _line_broadening(times, frequencies, shares / (HBAR * frequencies), thermal)
    response = np.exp(-exponent - (broadening * times / HBAR) ** 2 / 2)
    response[0] /= 2
    turn, start = np.exp(1j * (grid[1] - grid[0]) * step / HBAR), np.exp(1j * reach * step / HBAR)
    return Curve(grid, czt(response, len(grid), turn, start).real * step / (np.pi * HBAR))


def _line_broadening(times: Array, frequencies: Array, huang_rhys: Array, thermal: Array) -> Array:
    """g(t) of a sum of modes."""
    parts = []
    for span in spans(len(times), max(1, 2**20 // len(frequencies))):
        phases = np.outer(times[span], frequencies)
        parts.append(2 * np.sin(phases / 2) ** 2 @ (huang_rhys * thermal) + 1j * (np.sin(phases) - phases) @ huang_rhys)
    return np.concatenate(parts)


def _grid(low: float, high: float, broadening: float) -> Array:
    require_positive("broadening", broadening)
    points = int(10 * (high - low) / broadening) + 2
    if points > _MAX_POINTS:
        least = 10 * (high - low) / _MAX_POINTS
        raise InputError(f"A broadening of {broadening:g} eV is too narrow for this band. Give more than {least:.2g}.")
    return np.linspace(low, high, points)
