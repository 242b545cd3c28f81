"""`omfml spectrum`."""

from pathlib import Path

import click

from omfml_ase.cli.options import INPUT_FILE
from omfml_ase.spectra.analysis import analyse
from omfml_ase.spectra.lineshape import BROADENING
from omfml_ase.spectra.series import read_series
from qc_gen.base.progress import progress

_POSITIVE = click.FloatRange(min=0, min_open=True)


@click.command("spectrum")
@click.argument("predictions", type=INPUT_FILE)
@click.option("-o", "--output", required=True, type=click.Path(file_okay=False, path_type=Path), help="A folder.")
@click.option("--temperature", type=_POSITIVE, metavar="K", help="That of the simulation.")
@click.option("--timestep", type=_POSITIVE, metavar="FS", help="Between the trajectory's frames, before any stride.")
@click.option("--max-lag", type=_POSITIVE, metavar="FS", help="Longer gives sharper but noisier peaks. Default: 2000.")
@click.option("--broadening", type=_POSITIVE, default=BROADENING, metavar="EV", help="Of line shapes. Default: 0.02.")
@click.option("--format", type=click.Choice(["png", "pdf", "svg"]), default="png", help="Of the figures.")
def spectrum_command(
    predictions: Path,
    output: Path,
    temperature: float | None,
    timestep: float | None,
    max_lag: float | None,
    broadening: float,
    format: str,
) -> None:
    """Time series, histogram and spectra from the CSV file of `omfml predict`.

    An excitation energy gives the absorption line shape, autocorrelation function and spectral density. A dipole gives
    the infrared spectrum.
    """
    with progress("Computing spectra", None):
        analysis = analyse(read_series(predictions, timestep), temperature, max_lag, broadening)
        paths = analysis.save(output, format, keep=predictions)
    for note in analysis.notes:
        click.echo(note)
    click.echo(f"Wrote to {output}: {', '.join(path.name for path in paths)}")
