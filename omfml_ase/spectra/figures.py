"""Figures of a property along a trajectory and of its spectra."""

from collections.abc import Mapping

import numpy as np
from ase.units import invcm
from matplotlib.figure import Figure

from omfml_ase.plotting import COLORS, literal, new_figure, styled
from omfml_ase.spectra.correlation import Curve
from omfml_ase.spectra.series import Series
from qc_gen.base.frames import Array

_WAVENUMBER = "Wavenumber (cm$^{-1}$)"
_SHAPES = {"ensemble": "Ensemble", "cumulant": "Second-order cumulant"}


@styled
def series_figure(series: Series, values: Array, label: str, density: Array, edges: Array) -> Figure:
    """The (frames, molecules) `values` against time, beside their histogram."""
    figure, (course, histogram) = new_figure(1, 2, panel=(3.5, 3.0), sharey=True, width_ratios=(4, 1))
    x, name = (series.frames, "Frame") if series.times is None else (series.times / 1000, "Time (ps)")
    course.plot(x, values[:, 0], linewidth=0.5)
    course.set(xlabel=name, ylabel=literal(label[0].upper() + label[1:]))
    course.margins(x=0)
    if values.shape[1] > 1:
        course.set_title(f"The first of {values.shape[1]} molecules")
        histogram.set_title("All")
    histogram.stairs(density, edges, orientation="horizontal", fill=True, alpha=0.7)
    histogram.set(xlabel="Density")
    return figure


@styled
def absorption_figure(shapes: Mapping[str, Curve]) -> Figure:
    """Line shapes, over the range in which any of them shows."""
    figure, axes = new_figure()
    for name, shape in shapes.items():
        axes.plot(*shape, label=_SHAPES[name])
    visible = np.concatenate([shape.x[shape.y > 0.002 * shape.y.max()] for shape in shapes.values()])
    axes.set(xlabel="Energy (eV)", ylabel="Line shape (1/eV)", xlim=(visible.min(), visible.max()))
    axes.set_ylim(0, 1.2 * max(shape.y.max() for shape in shapes.values()))
    axes.legend(loc="upper right", ncols=2)
    return figure


@styled
def autocorrelation_figure(correlation: Curve) -> Figure:
    """C(t)."""
    figure, axes = new_figure()
    axes.axhline(0, color=COLORS[-1], linewidth=0.6)
    axes.plot(*correlation, linewidth=0.8)
    axes.set(xlabel="Lag (fs)", ylabel="Autocorrelation (eV$^2$)", xlim=(0, correlation.x[-1]))
    return figure


def spectral_density_figure(density: Curve) -> Figure:
    """J in cm^-1, as it is usually drawn."""
    return _vibrational(Curve(density.x, density.y / invcm), "Spectral density (cm$^{-1}$)")


def infrared_figure(spectrum: Curve) -> Figure:
    """The infrared absorption."""
    return _vibrational(spectrum, "Absorption (km mol$^{-1}$ / cm$^{-1}$)")


@styled
def _vibrational(spectrum: Curve, label: str) -> Figure:
    figure, axes = new_figure()
    shown = spectrum.x <= 4500
    axes.plot(spectrum.x[shown], spectrum.y[shown], linewidth=1.0)
    axes.set(xlabel=_WAVENUMBER, ylabel=label, xlim=(0, min(4500, spectrum.x[-1])))
    axes.locator_params(axis="x", nbins=5)
    return figure
