"""`omfml sample`."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from omfml_ase.cli.options import OUTPUT_FILE, seed_option
from omfml_ase.cli.selection import selection_options
from qc_gen.base.files import check_output
from qc_gen.base.write import check_frames_output, write_frames
from qc_gen.nesting import PICKS
from qc_gen.sampling import METHODS, SamplingWarning, sample_frames

charge_option = click.option("--charge", type=click.IntRange(-1000, 1000), metavar="Q", help="In place of the input's.")
multiplicity_option = click.option(
    "--multiplicity", type=click.IntRange(1, 1000), metavar="M", help="2S + 1, in place of the input's."
)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Print warnings as one line each, without the place in the source."""
    with warnings.catch_warnings(action="always", category=SamplingWarning):
        warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
        yield


@click.command()
@click.argument("molecule")
@click.option("-n", type=int, metavar="N", help="Frames; for a list of molecules, conformers of each.")
@click.option("--temperature", type=float, default=300.0, show_default=True, metavar="K", help="In Kelvin.")
@click.option("--method", type=click.Choice(METHODS), help="By default broad; pick for a trajectory; relax for a list.")
@click.option("--pick", type=click.Choice(PICKS), help="Which frames to keep. By default, evenly spaced ones.")
@seed_option
@charge_option
@multiplicity_option
@click.option("--workers", type=click.IntRange(1, 1024), metavar="W", help="Processes. By default, one per core.")
@selection_options
@click.option("-o", "--output", type=OUTPUT_FILE, required=True, help="Extended XYZ.")
def sample_command(molecule: str, output: Path, **options: Any) -> None:
    """Make geometries to label.

    MOLECULE is a name from ase.build.molecule, SMILES, a file with one or more structures, a trajectory, a list of
    molecules (.smi, .csv, .sdf), or localorb:N for N of the LocalOrb molecules. Write smiles:CO where SMILES is also
    one of the names.
    """
    check_frames_output(output)
    check_output(output, molecule[:255], options["selection"].topology)
    with plain_warnings():
        frames = sample_frames(molecule, **options)
    write_frames(output, frames)
    what = frames.atoms(0).get_chemical_formula() if frames.uniform else "several molecules"
    click.echo(f"Wrote {len(frames)} frames of {what} to {output}.")
