"""Learning curves as the o-MFML paper draws them: a panel for each method, and a line for each baseline."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, NullLocator, StrMethodFormatter

from omfml_ase.curves.results import METHOD_NAMES, Curves, Point
from omfml_ase.plotting import COLORS, MARKERS, literal, new_figure, styled

_COLORS = [color for color in COLORS if color != "#000000"]  # Black is KRR's.


def curve_figures(curves: Curves) -> dict[str, Figure]:
    """Against the target's training `samples`, its `labels` with any validation set, and any recorded CPU `time`."""
    target = literal(curves.levels[-1])
    figures = {"samples": _figure(curves, lambda point: point.samples, f"Training samples at {target}", 2)}
    if any(point.validation for point in curves.points):
        name = f"Training and validation labels at {target}"
        figures["labels"] = _figure(curves, lambda point: point.samples + point.validation, name, 2)
    if any(point.seconds > 0 for point in curves.points):
        figures["time"] = _figure(curves, lambda point: point.seconds, "CPU time of all labels (s)", 10)
    return figures


@styled
def _figure(curves: Curves, position: Callable[[Point], float], xlabel: str, base: int) -> Figure:
    lines = curves.lines()
    methods = list(dict.fromkeys(method for method, _ in lines if method != "krr")) or ["krr"]
    figure, (row,) = new_figure(1, len(methods), panel=(3.2, 3.3), sharex=True, sharey=True, squeeze=False)
    figure.set_figwidth(figure.get_figwidth() + 1.6)
    handles = {}
    for axes, method in zip(row, methods, strict=True):
        for (own, baseline), points in lines.items():
            if own in ("krr", method):
                depth = len(points[0].counts) - 1
                style = {"color": "black", "marker": "o", "linestyle": "--", "markerfacecolor": "white"}
                if own != "krr":
                    style = {"color": _COLORS[(depth - 1) % len(_COLORS)], "marker": MARKERS[depth % len(MARKERS)]}
                name = "KRR" if own == "krr" else literal(f"From {baseline}")
                handles[depth, name] = _line(axes, [position(point) for point in points], points, style)
        axes.set_title(METHOD_NAMES[method])
        axes.grid(alpha=0.25, linewidth=0.5)
    _scales(row[0], base)
    row[0].set_ylabel(f"Mean absolute error (m{curves.unit})")
    figure.supxlabel(xlabel, fontsize=9, x=0.5 - 0.5 / figure.get_figwidth())
    order = sorted(handles)
    figure.legend([handles[key] for key in order], [name for _, name in order], loc="outside right center")
    return figure


def _line(axes: Any, x: list[float], points: list[Point], style: dict[str, str]) -> Any:
    """The mean over the draws, in a band of its standard error."""
    means, bands = 1000 * np.array([[point.mae, point.spread / len(point.errors) ** 0.5] for point in points]).T
    axes.fill_between(x, means - bands, means + bands, color=style["color"], alpha=0.15, linewidth=0)
    return axes.plot(x, means, **style)[0]


def _scales(axes: Any, base: int) -> None:
    """Logarithmic, with plain numbers."""
    axes.set_xscale("log", base=base)
    axes.set_yscale("log")
    for axis in [axes.yaxis] if base == 2 else [axes.xaxis, axes.yaxis]:
        decades = np.ptp(np.log10(axis.get_view_interval()))
        few = decades < (3 if axis is axes.yaxis else 1.5)
        axis.set_major_locator(LogLocator(subs=range(1, 10) if decades < 0.7 else (1, 2, 5) if few else (1,)))
    if base == 2:
        axes.xaxis.set_major_locator(LogLocator(2, numticks=9))
        axes.xaxis.set_minor_locator(NullLocator())
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axis.set_minor_formatter(NullFormatter())
