"""Everything that follows from one series of predictions, as tables and figures."""

import csv
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from ase.units import invcm, kB
from matplotlib.figure import Figure

from omfml_ase.plotting import save_figure
from omfml_ase.spectra import figures
from omfml_ase.spectra.correlation import WAVENUMBER, autocorrelation, infrared, spectral_density
from omfml_ase.spectra.lineshape import BROADENING, cumulant_line_shape, ensemble_line_shape
from omfml_ase.spectra.series import Series
from qc_gen.base.errors import InputError
from qc_gen.base.files import PathLike, check_output, writing_text
from qc_gen.base.frames import Array

# The frames that a model does not know are the extreme ones, so leaving many out would narrow every spectrum.
MAX_UNKNOWN = 0.05
_FASTEST_VIBRATION = 4000.0  # cm^-1


@dataclass
class Analysis:
    """Name -> table (heading -> column), name -> figure, and lines for the user."""

    tables: dict[str, dict[str, Array]] = field(default_factory=dict)
    figures: dict[str, Figure] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def save(self, folder: PathLike, format: str = "png", keep: PathLike | None = None) -> list[Path]:
        """Write each table as CSV and each figure in `format`, but never over the file `keep`. Returns the files."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name in self.tables:
            check_output(Path(folder, f"{name}.csv"), keep)
        paths = []
        for name, table in self.tables.items():
            paths.append(Path(folder, f"{name}.csv"))
            with writing_text(paths[-1]) as file:
                rows = np.column_stack(list(table.values())).tolist()
                csv.writer(file, lineterminator="\n").writerows([list(table), *rows])
        for name, figure in self.figures.items():
            paths.append(Path(folder, f"{name}.{format}"))
            save_figure(figure, paths[-1])
        return paths


def analyse(
    series: Series, temperature: float | None = None, max_lag: float | None = None, broadening: float = BROADENING
) -> Analysis:
    """The time series and histogram, and the spectra that the property, the times and the `temperature` (K) allow."""
    result = Analysis()
    _describe(result, series)
    if series.values.ndim == 3:
        if temperature is None:
            raise InputError("The infrared spectrum needs the temperature of the simulation. Give --temperature.")
        spectrum = infrared(series.values, _timestep(result, series), temperature, max_lag)
        result.tables["infrared"] = {"wavenumber_cm-1": spectrum.x, "absorption_km/mol_per_cm-1": spectrum.y}
        result.figures["infrared"] = figures.infrared_figure(spectrum)
        return result
    excitation = series.property.startswith("excitation")
    shapes = {"ensemble": ensemble_line_shape(series.values, broadening)} if excitation else {}
    if temperature is None:
        result.notes.append("For the autocorrelation function and the spectral density, give --temperature.")
    else:
        correlation = autocorrelation(series.values, _timestep(result, series), max_lag)
        density = spectral_density(correlation, temperature)
        result.tables["autocorrelation"] = {"time_fs": correlation.x, "autocorrelation_eV2": correlation.y}
        result.tables["spectral-density"] = {"wavenumber_cm-1": density.x, "spectral_density_eV": density.y}
        result.figures["autocorrelation"] = figures.autocorrelation_figure(correlation)
        result.figures["spectral-density"] = figures.spectral_density_figure(density)
        if excitation:
            energy = correlation.y[0] / (2 * kB * temperature)
            result.notes.append(f"Reorganization energy: {energy:.4g} eV ({energy / invcm:.0f} cm-1).")
            mean = float(np.nanmean(series.values))
            shapes["cumulant"] = cumulant_line_shape(mean, correlation, temperature, broadening)
    for name, shape in shapes.items():
        result.tables[f"absorption-{name}"] = {"energy_eV": shape.x, "line_shape_per_eV": shape.y}
    if shapes:
        result.figures["absorption"] = figures.absorption_figure(shapes)
    return result


def _describe(result: Analysis, series: Series) -> None:
    """The time series, the histogram, the mean and the spread; of its length, for a dipole."""
    vector = series.values.ndim == 3
    values, unit = (np.linalg.norm(series.values, axis=2), "e Å") if vector else (series.values, "eV")
    known = values[np.isfinite(values)]
    if unknown := values.size - known.size:
        count = f"{unknown} of {values.size} values are outside what the model knows"
        if unknown > MAX_UNKNOWN * values.size:
            raise InputError(f"{count}, and spectra allow {MAX_UNKNOWN:.0%}. Label such frames and train again.")
        result.notes.append(f"{count}, and are left out.")
    density, edges = np.histogram(known, bins=int(np.clip(2 * known.size ** (1 / 3), 5, 100)), density=True)
    result.tables["histogram"] = {"from": edges[:-1], "to": edges[1:], "density": density}
    result.figures["series"] = figures.series_figure(series, values, f"{series.property} ({unit})", density, edges)
    result.notes.append(f"Mean {series.property}: {known.mean():.6f} {unit}, standard deviation {known.std():.6f}.")


def _timestep(result: Analysis, series: Series) -> float:
    step = series.timestep()
    if (highest := np.pi / step * WAVENUMBER) < _FASTEST_VIBRATION:
        result.notes.append(
            f"The rows are {step:g} fs apart, so vibrations above {highest:.4g} cm-1 appear at false, lower "
            "wavenumbers. Use frames at most 4 fs apart."
        )
    return step
