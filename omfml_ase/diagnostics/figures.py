"""The figures of the o-MFML paper's analyses, for any model."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from omfml_ase.diagnostics.hierarchy import Hierarchy
from omfml_ase.diagnostics.tables import duration
from omfml_ase.evaluation import Evaluation
from omfml_ase.model import Model
from omfml_ase.plotting import COLORS, literal, new_figure, styled
from omfml_ase.summary import milli
from qc_gen.base.frames import Array

_GREY = COLORS[-1]
_GAPS = {"hspace": 0.08, "wspace": 0.05}


@styled
def parity_figure(model: Model, evaluation: Evaluation) -> Figure:
    """Predicted against reference values, and forces where there are any."""
    prediction, summary, name = evaluation.prediction, evaluation.summary(), model.property
    origin: Array | float = 0.0
    if model.baseline.pooling == "sum":  # Total energies of thousands of eV would hide every error.
        origin = model.offset(evaluation.frames, model.expand())
        origin = origin + np.mean(evaluation.values - origin)
        name = f"relative {name}"
    panels = [(name, model.unit, evaluation.values - origin, prediction.values - origin, summary["mae"])]
    if evaluation.forces is not None and prediction.forces is not None:
        panels.append(("force", "eV/Å", evaluation.forces, prediction.forces, summary["force_mae"]))
    figure, (row,) = new_figure(1, len(panels), panel=(3.4, 3.2), squeeze=False)
    for axes, (name, unit, reference, predicted, mae) in zip(row, panels, strict=True):
        _scatter(axes, reference, predicted, f"MAE {milli(mae, unit)}")
        axes.set(xlabel=literal(f"Reference {name} ({unit})"), ylabel=literal(f"Predicted {name} ({unit})"))
    return figure


@styled
def error_figure(model: Model, evaluation: Evaluation) -> Figure:
    """The histogram of the errors, and the share of them below each size."""
    errors = 1000 * evaluation.errors[np.isfinite(evaluation.errors)]
    figure, (histogram, shares) = new_figure(1, 2, panel=(3.4, 2.7))
    limit = np.abs(errors).max(initial=0.0) or 1.0
    bins = 2 * int(np.clip(len(errors) ** 0.5, 4, 30)) + 1
    histogram.hist(errors, bins=bins, range=(-limit, limit), edgecolor="white", linewidth=0.3)
    histogram.set(xlabel=f"Predicted minus reference (m{model.unit})", ylabel="Count")
    histogram.yaxis.get_major_locator().set_params(integer=True)
    sizes = np.sort(np.abs(errors))
    shares.step([0, *sizes], np.linspace(0, 100, len(sizes) + 1), where="post")
    shares.axvline(1000 * evaluation.summary()["mae"], color=COLORS[1], linewidth=1, label="MAE")
    shares.axvline(1000 * model.info["error"], color=_GREY, linewidth=1, linestyle="--", label="Expected MAE")
    shares.set(xlabel=f"Absolute error (m{model.unit})", ylabel="Errors below it (%)", xlim=(0, None), ylim=(0, 101))
    shares.legend(loc="lower right")
    return figure


@styled
def levels_figure(model: Model, hierarchy: Hierarchy) -> Figure:
    """Each cheaper level against the target, both centred."""
    count = len(hierarchy.comparisons)
    columns = 2 if count == 4 else min(count, 3)
    figure, grid = new_figure(-(-count // columns), columns, panel=(2.8, 3.1), squeeze=False, gridspec_kw=_GAPS)
    for axes, own in zip(grid.flat, hierarchy.comparisons, strict=False):
        text = f"$r$ = ${own.correlation:.4f}$\nMean difference {_signed(own.mean_difference, '.4g')} {model.unit}"
        _scatter(axes, own.target_values, own.values, text if np.isfinite(own.correlation) else "Too few shared frames")
        axes.set_xlabel(literal(f"{model.target}, centred ({model.unit})"))
        axes.set_ylabel(literal(f"{own.level}, centred ({model.unit})"))
    for axes in grid.flat[count:]:
        axes.remove()
    return figure


@styled
def coefficient_figure(model: Model) -> Figure:
    """The grid of the paper's Fig. 5: by level and sample count or, for co-kriging, by level and cheaper level."""
    records, levels = model.info["coefficients"], list(model.info["counts"])
    if "on" in records[0]:
        key, rows, columns, xlabel = "on", levels[1:], levels[:-1], "Regressed on"
        rows += [levels[0]] * any(record["level"] == levels[0] for record in records)
    else:
        key, rows, columns, xlabel = "frames", levels, sorted({own["frames"] for own in records}), "Training samples"
    cells: dict[tuple[int, int], list[float]] = {}  # Levels with equal counts put two sub-models in one cell.
    for record in records:
        cells.setdefault((rows.index(record["level"]), columns.index(record[key])), []).append(record["coefficient"])
    grid = np.full((len(rows), len(columns)), np.nan)
    for cell, values in cells.items():
        grid[cell] = sum(values)
    limit = max(1.5, float(np.nanmax(np.abs(grid))))
    figure, axes = new_figure(panel=(2.3 + 0.6 * len(columns), 1.3 + 0.45 * len(rows)))
    mesh = axes.pcolormesh(grid, cmap="RdBu_r", vmin=-limit, vmax=limit, edgecolors="white", linewidth=1)
    for row, column in cells:
        value = grid[row, column]
        color = "white" if abs(value) > 0.6 * limit else "black"
        axes.text(column + 0.5, row + 0.5, _signed(value, ".2f"), ha="center", va="center", color=color, fontsize=8)
    slanted = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if key == "on" else {}
    axes.set_xticks(np.arange(len(columns)) + 0.5, [literal(str(own)) for own in columns], **slanted)
    axes.set_yticks(np.arange(len(rows)) + 0.5, [literal(own) for own in rows])
    axes.set_xlabel(xlabel)
    figure.colorbar(mesh, label="Coefficient", aspect=12)
    return figure


@styled
def omission_figure(model: Model, hierarchy: Hierarchy) -> Figure:
    """The change in error when each level is left out, beside the CPU time that this saves."""
    omissions, places = hierarchy.omissions, np.arange(len(hierarchy.omissions))
    seconds = np.array([own.seconds for own in omissions])
    timed = bool(np.isfinite(seconds).any())
    panel = (3.5 if timed else 4.6, 1.2 + 0.42 * len(places))
    figure, (row,) = new_figure(1, 1 + timed, panel=panel, sharey=True, squeeze=False)
    row[0].barh(places + 0.19, [1000 * (own.mae - hierarchy.mae) for own in omissions], 0.38, label="Test")
    expected = [1000 * (own.expected - hierarchy.expected) for own in omissions]
    row[0].barh(places - 0.19, expected, 0.38, color=COLORS[5], label="Expected")
    row[0].axvline(0, color="black", linewidth=0.8)
    row[0].set_yticks(places, [literal(own.level) for own in omissions])
    row[0].set(xlabel=f"Change in MAE (m{model.unit})", ylabel="Level left out")
    row[0].legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    if timed:
        bars = row[1].barh(places, np.nan_to_num(seconds), 0.6, color=_GREY)
        row[1].bar_label(bars, [duration(own) for own in seconds], padding=3, fontsize=8)
        row[1].set_xlabel("CPU time saved (s)")
        row[1].margins(x=0.22)
    return figure


def _signed(value: float, format: str) -> str:
    """With the minus sign that the axes have."""
    return f"{value:+{format}}".replace("-", "\N{MINUS SIGN}")


def _scatter(axes: Any, x: Array, y: Array, text: str) -> None:
    """Points on equal axes, with the line y = x."""
    both = np.concatenate([np.ravel(x), np.ravel(y)])
    both = both[np.isfinite(both)]
    low, high = (both.min(), both.max()) if len(both) else (0.0, 0.0)
    margin = 0.08 * (high - low) or 1.0
    limits = low - margin, high + margin
    axes.plot(limits, limits, color=_GREY, linewidth=0.8, zorder=1)
    many = np.size(x) > 300
    style = {"markersize": 2.5 if many else 4, "alpha": 0.5 if many else 0.8, "rasterized": many}
    axes.plot(np.ravel(x), np.ravel(y), "o", markeredgewidth=0, **style)
    axes.set(xlim=limits, ylim=limits, aspect="equal")
    axes.locator_params(nbins=5)
    axes.set_title(text, fontsize=8)
