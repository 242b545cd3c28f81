"""Time correlation functions and their spectra. Series are (frames,) or (frames, molecules), NaN where unknown."""

from typing import NamedTuple

import numpy as np
from ase import units
from numpy.typing import ArrayLike
from scipy import fft
from scipy.signal.windows import parzen

from qc_gen.base.errors import InputError
from qc_gen.base.frames import Array

HBAR = units._hbar / units._e * 1e15  # eV fs
WAVENUMBER = HBAR / units.invcm  # cm^-1 per rad/fs
MAX_LAG = 2000.0  # fs, by default; peaks are then 21 cm^-1 wide
MIN_FRAMES = 16
# N_A / (12 eps_0 c^2), from (e Angstrom / fs)^2 / eV to km/mol.
_INTENSITY = units._Nav / (12 * units._eps0 * units._c**2) * units._e * 1e10 / 1e3


class Curve(NamedTuple):
    """A function on a grid."""

    x: Array
    y: Array


def autocorrelation(values: ArrayLike, timestep: float, max_lag: float | None = None) -> Curve:
    """C(t) = <dE(0) dE(t)> against t in fs, with dE each molecule's deviation from its own mean.

    Each lag is the mean over all pairs of known values, of all molecules. `max_lag` defaults to `MAX_LAG` or a quarter
    of the series, whichever is less.
    """
    series = np.asarray(values, dtype=float)
    series = series.reshape(len(series), -1)
    lags = _lags(len(series), timestep, max_lag)
    known = np.isfinite(series)
    means = np.where(known, series, 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
    pairs = np.rint(_lagged_sums(known.astype(float), lags))
    if not pairs.all():
        raise InputError("Too few frames have a value for a correlation function. Shorten the lag.")
    return Curve(timestep * np.arange(lags), _lagged_sums(np.where(known, series - means, 0), lags) / pairs)


def _lags(frames: int, timestep: float, max_lag: float | None) -> int:
    require_positive("time step", timestep)
    if frames < MIN_FRAMES:
        raise InputError(f"A correlation function needs at least {MIN_FRAMES} frames, and there are {frames}.")
    if max_lag is None:
        return min(max(round(MAX_LAG / timestep), 4), frames // 4, 50_000) + 1
    if not 2 <= max_lag / timestep <= frames - 1:
        span = f"{2 * timestep:g} to {(frames - 1) * timestep:g} fs"
        raise InputError(f"The longest lag is {max_lag:g} fs, but this series allows {span}.")
    return round(max_lag / timestep) + 1


def require_positive(name: str, value: float) -> None:
    """Refuse zero, negative numbers, infinity and NaN."""
    if not 1e-9 < value < 1e12:
        raise InputError(f"The {name} is {value}, but must be a positive number.")


def _lagged_sums(series: Array, lags: int) -> Array:
    """The sum of x[i] x[i + k] over i and over the columns, for k below `lags`."""
    size = fft.next_fast_len(len(series) + lags, real=True)
    return fft.irfft(sum(np.abs(fft.rfft(column, size)) ** 2 for column in series.T), size)[:lags]


def cosine_transform(correlation: Curve, duration: float = 0.0) -> Curve:
    """S(w) = integral from 0 to T of C(t) W(t) cos(wt) dt, against w in rad/fs up to pi / timestep.

    W is Parzen's window, which puts no negative lobes beside a peak. The grid of w is fine enough to follow the peaks,
    and to transform back to times up to `duration`.
    """
    times, values = correlation
    size = max(4 * (len(times) - 1), int(2 * duration / times[1]))
    windowed = values * parzen(2 * len(times) - 1)[len(times) - 1 :]
    return Curve(np.linspace(0, np.pi / times[1], size + 1), fft.dct(windowed, type=1, n=size + 1) * times[1] / 2)


def spectral_density(correlation: Curve, temperature: float) -> Curve:
    """J(w) = w S(w) / (pi kT) in eV against the wavenumber, from the `autocorrelation` of an energy in eV.

    The integral of J(w) / w is the reorganization energy, C(0) / 2kT.
    """
    require_positive("temperature", temperature)
    frequencies, spectrum = cosine_transform(correlation)
    return Curve(frequencies * WAVENUMBER, frequencies * spectrum / (np.pi * units.kB * temperature))


def infrared(dipoles: ArrayLike, timestep: float, temperature: float, max_lag: float | None = None) -> Curve:
    """Absorption per molecule in km/mol per cm^-1, from (frames, 3) or (frames, molecules, 3) dipoles in e Angstrom.

    A(w) = N_A / (12 eps_0 c^2 kT) (2 / pi) S(w), with S the `cosine_transform` of <mu'(0) . mu'(t)>. A band's area is
    its intensity; for a harmonic mode, the usual double-harmonic one.
    """
    require_positive("temperature", temperature)
    require_positive("time step", timestep)
    dipoles = np.asarray(dipoles, dtype=float)
    if dipoles.ndim < 2 or dipoles.shape[-1] != 3:
        raise InputError(f"Dipoles must have the shape (frames, 3) or (frames, molecules, 3), not {dipoles.shape}.")
    frequencies, spectrum = cosine_transform(autocorrelation(np.diff(dipoles, axis=0) / timestep, timestep, max_lag))
    # A finite difference weakens the amplitude at w by sin(w dt / 2) / (w dt / 2).
    spectrum = 3 * spectrum / np.sinc(frequencies * timestep / (2 * np.pi)) ** 2
    return Curve(frequencies * WAVENUMBER, _INTENSITY / (units.kB * temperature) * 2 / np.pi * spectrum / WAVENUMBER)
