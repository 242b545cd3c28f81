"""One HTML file that holds a model's diagnostics, and needs nothing else to be shown."""

import base64
from collections.abc import Iterable, Iterator
from html import escape

import numpy as np
from matplotlib.figure import Figure

from omfml_ase.dataset import Dataset
from omfml_ase.diagnostics import figures, orbitals
from omfml_ase.diagnostics.hierarchy import Hierarchy, study_hierarchy
from omfml_ase.diagnostics.tables import Table, comparison_table, omission_table
from omfml_ase.evaluation import Evaluation
from omfml_ase.model import Model
from omfml_ase.plotting import figure_bytes
from omfml_ase.summary import describe, describe_errors
from qc_gen.base.files import PathLike, check_output, writing_text

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: white; max-width: 56rem; margin: 2rem auto;
       padding: 0 1rem; }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #ccc; font-size: 1.2rem; }
pre { background: #f5f5f5; padding: 0.8rem; white-space: pre-wrap; font-size: 0.85rem; }
img { max-width: 100%; display: block; margin: 1rem 0; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 0.9rem; }
th, td { padding: 0.25rem 0.7rem; text-align: right; border-bottom: 1px solid #e2e2e2; }
th:first-child, td:first-child { text-align: left; }
"""


def write_report(
    path: PathLike,
    model: Model,
    evaluation: Evaluation,
    data: Dataset | Hierarchy | None = None,
    extra: Iterable[tuple[str, Figure]] = (),
) -> None:
    """Write the report, atomically.

    Parameters
    ----------
    evaluation
        From `evaluate`.
    data
        The training data, or its `study_hierarchy`. It adds each level against the target, and the error without each
        level, for which the model is trained once more per level.
    extra
        More figures, with their titles.
    """
    check_output(path)
    if isinstance(data, Dataset):
        data = study_hierarchy(model, data, evaluation.frames)
    title = escape(f"{model.property} at {model.target}")
    parts = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n<h1>{title}</h1>",
        f"<h2>Model</h2>\n<pre>{escape(describe(model))}</pre>",
        *_errors(model, evaluation),
        *_orbitals(model, evaluation),
        *_coefficients(model),
        *(_levels(model, data) if data and data.comparisons else ()),
        *(_section(name, "", figure) for name, figure in extra),
        "</body>\n</html>\n",
    ]
    with writing_text(path) as file:
        file.write("\n".join(parts))


def _errors(model: Model, evaluation: Evaluation) -> Iterator[str]:
    yield f"<h2>Errors on the test frames</h2>\n<pre>{escape(describe_errors(evaluation.summary(), model.unit))}</pre>"
    origins = {"sum": "Relative values are less the per-element references.", "dipole": "Each component is a point."}
    yield _section(
        "Predicted against reference", origins.get(model.baseline.pooling, ""), figures.parity_figure(model, evaluation)
    )
    text = "The expected error was estimated when the model was trained, without the test frames."
    yield _section("Error distribution", text, figures.error_figure(model, evaluation))


def _orbitals(model: Model, evaluation: Evaluation) -> Iterator[str]:
    frames, prediction = evaluation.frames, evaluation.prediction
    if np.ptp(frames.sizes):
        yield _section("Error by size", "", orbitals.size_figure(model, evaluation))
    if evaluation.fractions is not None:
        text = "L is the orbital's largest fraction on an atom less its smallest. From 0.8 it counts as localized."
        yield _section("Locality", text, orbitals.locality_figure(model, evaluation, evaluation.fractions))
    if prediction.weights is not None:
        some = np.unique(np.linspace(0, len(frames) - 1, 6).astype(int))
        drawn = frames.take(some), prediction.weights[frames.atom_indices(some)], prediction.values[some], model.unit
        text = "A disc's area is the atom's weight in the prediction."
        yield _section("Weights on some test molecules", text, orbitals.weights_figure(*drawn))


def _coefficients(model: Model) -> Iterator[str]:
    if len(model.info["counts"]) < 2 or not model.info["coefficients"]:
        return
    text = "Each cell weights the sub-model of one level on so many samples. Plain MFML gives them +1 and -1."
    if model.info["method"] == "nn":
        text = "Each cell weights the network's head for one level, which was trained on so many samples."
    elif "on" in model.info["coefficients"][0]:
        text = "Each level is a regression on other levels, plus a kernel model of the rest. Empty cells are not used."
    yield _section("Coefficients", text, figures.coefficient_figure(model))


def _levels(model: Model, hierarchy: Hierarchy) -> Iterator[str]:
    centre = "per-element references" if model.baseline.pooling == "sum" else "their mean"
    text = (
        "A level helps when it follows the target closely; a constant difference does no harm. The points, the "
        f"correlation and the spread are of the labels less {centre}."
    )
    yield _section("Each level against the target", text, figures.levels_figure(model, hierarchy))
    yield _table(comparison_table(hierarchy, model.unit))
    text = (
        "The model was trained again with all levels and without each, and predicts from geometry alone. A level whose "
        "absence changes little is not worth its CPU time. Decide that by the expected error, which leaves the test "
        "error a fair one."
    )
    yield _section("Leaving out each level", text, figures.omission_figure(model, hierarchy))
    yield _table(omission_table(hierarchy, model.unit))
    yield from (f"<p>{escape(note)}</p>" for note in hierarchy.notes)


def _section(title: str, text: str, figure: Figure) -> str:
    """A heading, a paragraph and a vector image, which a reader can save for a paper."""
    source = f"data:image/svg+xml;base64,{base64.b64encode(figure_bytes(figure, 'svg')).decode()}"
    paragraph = f"<p>{escape(text)}</p>\n" if text else ""
    return f'<h2>{escape(title)}</h2>\n{paragraph}<img alt="{escape(title)}" src="{source}">'


def _table(table: Table) -> str:
    rows = [
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for tag, row in zip(["th", *["td"] * len(table)], table, strict=False)
    ]
    return "\n".join(["<table>", *(f"<tr>{row}</tr>" for row in rows), "</table>"])
