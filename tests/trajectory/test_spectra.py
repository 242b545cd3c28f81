"""Each spectrum on a signal with a known answer."""

import math

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import norm

from omfml_ase.spectra.correlation import autocorrelation, infrared, spectral_density
from omfml_ase.spectra.lineshape import cumulant_line_shape, ensemble_line_shape

KT = 0.025852  # eV, at 300 K
LIGHT = 2.99792458e-5  # cm / fs
EV = 8065.544  # cm^-1


def wave(wavenumber, timestep=1.0, frames=20_000):
    return np.cos(2 * np.pi * LIGHT * wavenumber * timestep * np.arange(frames) + 0.3)


def test_autocorrelation_is_the_direct_mean_over_known_pairs():
    values = np.random.default_rng(0).normal(size=(200, 2)) + np.array([5, 7])
    values[[3, 50], [0, 1]] = np.nan
    deviations = values - np.nanmean(values, axis=0)
    direct = [np.nanmean(deviations[: 200 - lag] * deviations[lag:]) for lag in range(21)]
    times, found = autocorrelation(values, 0.5, 10)
    np.testing.assert_allclose(found, direct, atol=1e-12)
    assert times[-1] == 10


def test_exponential_memory_gives_a_drude_spectral_density():
    decay, spread = np.exp(-1 / 20), 0.1
    noise = np.random.default_rng(0).normal(size=(100_000, 8)) * spread * np.sqrt(1 - decay**2)
    wavenumbers, found = spectral_density(autocorrelation(lfilter([1], [1, -decay], noise, axis=0), 1.0, 400), 300)
    scaled = 2 * np.pi * LIGHT * wavenumbers * 20
    drude = spread**2 / (np.pi * KT) * scaled / (1 + scaled**2)
    np.testing.assert_allclose(found[wavenumbers < 1500], drude[wavenumbers < 1500], rtol=0.08)


def test_one_mode_gives_its_reorganization_energy_and_a_franck_condon_progression():
    quantum, huang_rhys, mean = 0.2, 0.8, 5.0
    correlation = autocorrelation(mean + np.sqrt(4 * KT * huang_rhys * quantum) * wave(quantum * EV), 1.0, 4000)
    wavenumbers, density = spectral_density(correlation, 300)
    assert wavenumbers[density.argmax()] == pytest.approx(quantum * EV, abs=2)
    assert np.trapezoid(density[1:] / wavenumbers[1:], wavenumbers[1:]) == pytest.approx(huang_rhys * quantum, rel=2e-3)
    energies, shape = cumulant_line_shape(mean, correlation, 300, 0.02)
    lines = [
        math.exp(-huang_rhys)
        * huang_rhys**n
        / math.factorial(n)
        * norm.pdf(energies, mean + (n - huang_rhys) * quantum, 0.02)
        for n in range(12)
    ]
    np.testing.assert_allclose(shape, sum(lines), atol=0.01 * shape.max())


def test_the_ensemble_line_shape_is_a_mean_of_gaussians():
    energies, shape = ensemble_line_shape([4.0, 4.13, np.nan, 4.5], 0.05)
    np.testing.assert_allclose(
        shape, np.mean([norm.pdf(energies, e, 0.05) for e in (4.0, 4.13, 4.5)], axis=0), atol=0.01
    )


@pytest.mark.parametrize("timestep", [0.5, 3.0])
def test_a_harmonic_mode_has_its_double_harmonic_intensity(timestep):
    """A dipole derivative of 1 D / (Angstrom amu^1/2) absorbs 42.256 km/mol."""
    omega = 2 * np.pi * LIGHT * 3000
    amplitude = np.sqrt(2 * KT * 9.648533e-3) / omega  # Angstrom amu^1/2, with the energy kT
    dipoles = np.outer(0.2081943 * amplitude * wave(3000, timestep), [0.6, 0, 0.8]) + 0.4
    wavenumbers, absorption = infrared(dipoles, timestep, 300)
    assert wavenumbers[absorption.argmax()] == pytest.approx(3000, abs=3)
    assert np.trapezoid(absorption, wavenumbers) == pytest.approx(42.256, rel=3e-3)


def write_table(path, header, *columns):
    np.savetxt(path, np.column_stack(columns), delimiter=",", header=header, comments="")


def peak(path):
    x, y = np.loadtxt(path, delimiter=",", skiprows=1).T
    return x[y.argmax()]


def test_the_command_on_a_strided_excitation_energy(omfml, tmp_path):
    values = 5 + 0.05 * wave(1200, 2.0, 2000)
    values[7] = np.nan
    write_table(tmp_path / "e.csv", "frame,excitation,uncertainty", 4 * np.arange(2000), values, np.full(2000, np.inf))
    command = ("spectrum", tmp_path / "e.csv", "-o", tmp_path / "out", "--temperature", 300)
    assert "--timestep" in omfml(*command, status=1).output
    assert "1 of 2000 values are outside" in omfml(*command, "--timestep", 0.5).output
    assert peak(tmp_path / "out/spectral-density.csv") == pytest.approx(1200, abs=5)
    low, high, density = np.loadtxt(tmp_path / "out/histogram.csv", delimiter=",", skiprows=1).T
    assert density @ (high**2 - low**2) / 2 == pytest.approx(5, abs=1e-3)
    figures = {path.stem for path in (tmp_path / "out").glob("*.png")}
    assert figures == {"series", "absorption", "autocorrelation", "spectral-density"}


def test_the_command_on_dipoles_with_time_stamps(omfml, tmp_path):
    frames, signal = np.arange(2000), 0.01 * wave(1650, 0.5, 2000)
    command = ("spectrum", tmp_path / "d.csv", "-o", tmp_path, "--temperature", 300, "--format", "svg")
    write_table(
        tmp_path / "d.csv", "frame,dipole_x,dipole_y,dipole_z,time_fs", frames, signal, signal, signal, frames / 2
    )
    omfml(*command)
    assert peak(tmp_path / "infrared.csv") == pytest.approx(1650, abs=20)
    write_table(
        tmp_path / "d.csv", "frame,dipole_x,dipole_y,dipole_z,time_fs", frames, signal, signal, signal, frames % 999
    )
    assert "not evenly spaced" in omfml(*command, status=1).output
