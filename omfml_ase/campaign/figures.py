"""A run's error against its cost, for the report."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from omfml_ase.campaign.folder import Round
from omfml_ase.plotting import new_figure, styled


@styled
def cost_figure(rounds: Sequence[Round], seconds: float, error: float, span: tuple[float, float], unit: str) -> Figure:
    """Each round's expected error, and the held-out `error` with its `span` after all `seconds`."""
    figure, axes = new_figure(panel=(5.0, 3.2))
    axes.loglog([own.seconds for own in rounds], [1e3 * own.error for own in rounds], "o-", label="Expected")
    bars = [[1e3 * (error - span[0])], [1e3 * (span[1] - error)]]
    axes.errorbar([seconds], [1e3 * error], bars, fmt="s", capsize=3, label="Held-out frames")
    axes.set(xlabel="CPU time of all labels (s)", ylabel=f"Mean absolute error (m{unit})")
    axes.legend()
    return figure
