"""A model and its errors, in words."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from omfml_ase.domain import OneMolecule, formula
from omfml_ase.localization import CLASSES
from omfml_ase.model import Model
from omfml_ase.term import Readout


def milli(value: float, unit: str = "eV") -> str:
    """A value in thousandths of its unit, to three figures: ``1.23 meV``."""
    return f"{np.format_float_positional(1000 * value, 3, fractional=False, trim='-')} m{unit}"


def describe(model: Model) -> str:
    """What the model predicts, what it was trained on, what was chosen, and the error to expect."""
    info = model.info
    elements = ", ".join(chemical_symbols[element] for element in model.baseline.elements)
    subject = formula(model.domain.numbers) if isinstance(model.domain, OneMolecule) else f"molecules of {elements}"
    lines = [
        f"{model.property} at {model.target}, in {model.unit}, for {subject} "
        f"(charge {model.charge}, multiplicity {model.multiplicity or 'lowest'})",
        f"Method: {info['method']}",
        "Levels, cheapest first:",
    ]
    for level, count in info["counts"].items():
        forces = f", {info['force_counts'][level]} with forces" if level in info["force_counts"] else ""
        lines.append(f"  {level}: {count} frames{forces}")
    heads = [stage.level for stage in model.stages if isinstance(stage.term, Readout)]
    lines += [f"Network of {', '.join(heads)}: {_describe_network(info['network'])}"] if heads else []
    kernels = [f"  {level}: {describe_kernel(own)}" for level, own in info["kernels"].items() if level not in heads]
    lines += ["Kernels:", *kernels] if kernels else []
    if len(info["counts"]) > 1 and info["coefficients"]:
        lines.append("Coefficients:")
        for record in info["coefficients"]:
            source = record["on"] if "on" in record else f"{record['frames']} frames"
            lines.append(f"  {record['level']} on {source}: {record['coefficient']:+.4f}")
    return "\n".join([*lines, *info["notes"], f"Expected mean absolute error: {milli(info['error'], model.unit)}"])


def describe_kernel(own: Mapping[str, Any]) -> str:
    """A `Settings.record`, in a line."""
    parts = [f"{own['kernel']} on {own['descriptor']}", f"sigma {own['sigma']:.4g}"]
    parts += ["a width per class of feature"] * own["class_widths"]
    parts += [f"{own['permutations']} permutations"] * (own["permutations"] > 1)
    return ", ".join([*parts, f"regularization {own['regularization']:.2g}"])


def _describe_network(own: Mapping[str, Any]) -> str:
    parts = [own["representation"], f"{own['pooling']} pooling", f"{own['features']} features"]
    parts += [f"{own['interactions']} interactions"] * (own["representation"] != "soap")
    parts += [f"{own['parameters']:,} parameters", f"{own['epochs']} epochs", f"{own['validation']} frames held out"]
    return ", ".join(parts + [f"{own['with_fractions']} with fractions"] * (own["pooling"] in ("owa", "coefficient")))


def describe_errors(summary: Mapping[str, float], unit: str) -> str:
    """An `Evaluation.summary`, a line per figure."""
    lines = [
        f"Frames: {summary['frames']}",
        f"Mean absolute error: {milli(summary['mae'], unit)}",
        f"Root mean square error: {milli(summary['rmse'], unit)}",
    ]
    if "force_mae" in summary:
        lines.append(f"Mean absolute force error: {milli(summary['force_mae'], 'eV/Å')}")
    for name in CLASSES:
        if f"{name}_mae" in summary:
            error = milli(summary[f"{name}_mae"], unit)
            lines.append(f"Mean absolute error on {summary[f'{name}_frames']} frames with a {name} orbital: {error}")
    if "weight_correlation" in summary:
        lines.append(f"Correlation of the weights with the orbital's fractions: {summary['weight_correlation']:.3f}")
    lines.append(f"Errors within two standard deviations: {summary['coverage']:.0%}")
    if summary["outside"]:
        lines.append(f"Outside what the model knows, and counted above: {summary['outside']} frames")
    return "\n".join(lines)
