"""The look of every figure. Figures are plain objects: no pyplot, and no setting outlives a call."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import matplotlib
from cycler import cycler
from matplotlib.figure import Figure

from qc_gen.base.files import PathLike, atomic_path

Function = TypeVar("Function", bound=Callable[..., Any])

# Okabe and Ito's palette, which stays distinct for colour-blind readers.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLORS),
    "axes.formatter.limits": (-4, 5),
    "axes.formatter.use_mathtext": True,
    "axes.formatter.useoffset": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
    "svg.hashsalt": "omfml",
}


def styled(function: Function) -> Function:
    """Decorate a function that draws or saves a figure, so that it does so in `STYLE`."""
    return cast(Function, matplotlib.rc_context(STYLE)(function))


def new_figure(rows: int = 1, columns: int = 1, *, panel: tuple[float, float] = (4.2, 3.0), **grid: Any) -> Any:
    """A figure and its axes, as `pyplot.subplots` gives them, with each `panel` so many inches. Call it `styled`."""
    figure = Figure(figsize=(panel[0] * columns, panel[1] * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, **grid)


def literal(text: str) -> str:
    """A user's text as a label, in which dollar signs start no formula."""
    return text.replace("$", r"\$")


@styled
def figure_bytes(figure: Figure, format: str = "png") -> bytes:
    """The figure as a PNG, SVG or PDF file's content."""
    content = io.BytesIO()
    figure.savefig(content, format=format)
    return content.getvalue()


def save_figure(figure: Figure, path: PathLike) -> None:
    """Write the figure atomically, in the format that the name ends in."""
    with atomic_path(path) as partial:
        partial.write_bytes(figure_bytes(figure, Path(path).suffix[1:].lower()))
