"""Figures of a localized property: the atoms' weights on molecules, and errors by the orbital's locality."""

from typing import Any

import numpy as np
from ase.data import chemical_symbols
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from omfml_ase.domain import formula
from omfml_ase.evaluation import Evaluation
from omfml_ase.localization import CLASSES, DELOCALIZED, LOCALIZED, in_class, locality
from omfml_ase.model import Model
from omfml_ase.plotting import COLORS, literal, new_figure, styled
from qc_gen.base.frames import Array, Frames
from qc_gen.base.geometry import bonded

MAX_DRAWN = 12
_BINS = 6


@styled
def weights_figure(frames: Frames, weights: Array, values: Array, unit: str = "eV") -> Figure:
    """The first 12 molecules, each with a disc on every atom whose area is its share of the (atoms,) `weights`."""
    count = min(len(frames), MAX_DRAWN)
    columns = min(count, 3)
    figure, grid = new_figure(-(-count // columns), columns, panel=(3.2, 2.5), squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    for index, axes in enumerate(grid.flat[:count]):
        span = frames.span(index)
        numbers, shares = frames.numbers[span], weights[span] / weights[span].sum()
        points = _flattened(frames.positions[span])
        bonds = np.argwhere(np.triu(bonded(numbers, frames.positions[span])))
        axes.add_collection(LineCollection(list(points[bonds]), colors=COLORS[-1], linewidths=1, zorder=1))
        axes.scatter(*points.T, s=900 * np.nan_to_num(shares), color=COLORS[1], alpha=0.55, linewidths=0, zorder=2)
        for point, number in zip(points, numbers, strict=True):
            style = {"fontsize": 5, "color": COLORS[-1]} if number == 1 else {"fontsize": 7}
            axes.text(*point, chemical_symbols[number], ha="center", va="center", zorder=3, **style)
        name = str(("name" in frames.info and frames.info["name"][index]) or formula(numbers))
        value = "outside what the model knows" if np.isnan(values[index]) else f"{values[index]:.2f} {unit}"
        axes.set_title(literal(f"{name if len(name) < 44 else name[:40] + '…'}\n{value}"), fontsize=7)
        axes.set_aspect("equal", adjustable="datalim")
        axes.margins(0.12)
    return figure


def _flattened(positions: Array) -> Array:
    """Seen from the direction, of some hundreds, in which the atoms hide each other least; the long axis across."""
    centred = positions - positions.mean(axis=0)
    planes = np.linalg.qr(np.random.default_rng(0).normal(size=(300, 3, 2)))[0]
    first, second = np.triu_indices(min(len(centred), 150), 1)
    crowding = (1 / (np.square((centred[first] - centred[second]) @ planes).sum(axis=2) + 0.1) ** 2).sum(axis=1)
    points = centred @ planes[crowding.argmin()]
    return points @ np.linalg.eigh(points.T @ points)[1][:, ::-1]


@styled
def size_figure(model: Model, evaluation: Evaluation) -> Figure:
    """The error against the number of atoms."""
    figure, axes = new_figure(panel=(4.2, 2.7))
    _binned(axes, evaluation.frames.sizes, evaluation.errors, model.unit)
    axes.set_xlabel("Atoms in the molecule")
    return figure


@styled
def locality_figure(model: Model, evaluation: Evaluation, fractions: Array) -> Figure:
    """The distribution of the locality index, the error against it, and any weights against the fractions."""
    index, weights = locality(evaluation.frames, fractions), evaluation.prediction.weights
    known, summary = ~np.isnan(index), evaluation.summary()
    figure, row = new_figure(1, 2 + (weights is not None), panel=(3.0, 2.8))
    row[0].hist(index[known], bins=20, range=(0, 1), edgecolor="white", linewidth=0.3)
    row[0].set_ylabel("Frames")
    _binned(row[1], index[known], evaluation.errors[known], model.unit)
    for axes in row[:2]:
        axes.set(xlabel="Locality index $L$", xlim=(0, 1))
        for bound in (DELOCALIZED, LOCALIZED):
            axes.axvline(bound, color=COLORS[-1], linewidth=0.8, linestyle="--")
    if weights is not None:
        for name in CLASSES[::-1]:
            atoms, found = in_class(index, name)[evaluation.frames.owners], summary.get(f"{name}_weight_correlation")
            label = name.capitalize() + ("" if found is None else f", $R$ = {found:.3f}")
            row[2].plot(fractions[atoms], weights[atoms], ".", alpha=0.4, markersize=3, rasterized=True, label=label)
        row[2].set(xlabel="The orbital's fraction", ylabel="Learned weight")
        row[2].legend(loc="lower left", bbox_to_anchor=(0, 1), markerscale=3)
    return figure


def _binned(axes: Any, x: Array, errors: Array, unit: str) -> None:
    """The root mean square of the errors, in bins of x that hold about equally many."""
    bins = np.searchsorted(np.quantile(x, np.arange(1, _BINS) / _BINS), x)
    groups = [bins == own for own in np.unique(bins)]
    axes.plot([x[own].mean() for own in groups], [1000 * np.mean(errors[own] ** 2) ** 0.5 for own in groups], "o-")
    axes.set(ylabel=f"RMSE (m{unit})", ylim=(0, None))
