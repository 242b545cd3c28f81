"""`omfml predict`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from omfml_ase.cli.options import INPUT_FILE, OUTPUT_FILE
from omfml_ase.cli.selection import selection_options
from omfml_ase.modelfile import load
from omfml_ase.predictions import Tally, predicted_frames, write_csv
from omfml_ase.trajectory import predict_chunks
from qc_gen.base.files import check_output, format_suffix, writing_text
from qc_gen.base.trajectory import Selection
from qc_gen.base.write import write_frames
from qc_gen.base.xyz import is_xyz


@click.command("predict")
@click.argument("model_path", metavar="MODEL", type=INPUT_FILE)
@click.argument("frames", type=INPUT_FILE)
@click.option("-o", "--output", type=OUTPUT_FILE, help="A .csv or .xyz file. By default, CSV on standard output.")
@click.option("--given", multiple=True, metavar="LEVEL", help="Use the frames' own labels at this cheaper level.")
@click.option("--uncertainty/--no-uncertainty", default=True, help="Leaving it out is faster.")
@click.option("--forces", is_flag=True, help="Write forces too (XYZ only).")
@click.option("--draw", type=OUTPUT_FILE, help="Draw a network's weights on the first 12 molecules: .png, .pdf, .svg.")
@selection_options
@click.option("--charge", type=click.IntRange(-1000, 1000), help="The molecule's charge, where the file gives none.")
@click.option("--multiplicity", type=click.IntRange(1, 1000), help="Its spin multiplicity.")
@click.option("--scheduler", metavar="ADDRESS", help="Work on this Dask scheduler's workers.")
def predict_command(
    model_path: Path,
    frames: Path,
    output: Path | None,
    draw: Path | None,
    selection: Selection,
    charge: int | None,
    multiplicity: int | None,
    **options: Any,
) -> None:
    """Predict every frame of a file or a trajectory.

    A frame outside what the model knows gets nan, with the uncertainty inf, and is counted.
    """
    as_xyz = output is not None and is_xyz(output)
    if output and not (as_xyz or format_suffix(output) == ".csv"):
        raise click.UsageError(f"The output {output} must end in .csv or .xyz, with .gz after it to compress.")
    if options["forces"] and not as_xyz:
        raise click.UsageError("Forces are written to extended XYZ only. Add -o NAME.xyz.")
    if draw and draw.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise click.UsageError(f"The drawing {draw} must end in .png, .pdf or .svg.")
    for path in filter(None, (output, draw)):
        check_output(path, model_path, frames, selection.topology)
    model, tally = load(model_path), Tally()
    if draw and not model.has_weights:
        raise click.UsageError(f"{model_path} has no network, and so no weights to draw. Train with --method nn.")
    selection = replace(selection, charge=charge, multiplicity=multiplicity)
    served = tally.count(predict_chunks(model, frames, selection, all_keys=as_xyz, **options))
    if output is None:
        write_csv(sys.stdout, served, model.property)
    elif as_xyz:
        write_frames(output, predicted_frames(served, model.property))
    else:
        with writing_text(output) as file:
            write_csv(file, served, model.property)
    if output:
        click.echo(f"Wrote {model.property} ({model.target}, {model.unit}) of {tally.frames} frames to {output}.")
    if draw and tally.first and tally.first[1].weights is not None:
        from omfml_ase.diagnostics.orbitals import weights_figure
        from omfml_ase.plotting import save_figure

        molecules, prediction = tally.first
        save_figure(weights_figure(molecules, tally.first[1].weights, prediction.values, model.unit), draw)
    if tally.outside:
        click.echo(
            f"{tally.outside} of {tally.molecules} {'molecules' if selection.per_residue else 'frames'} are outside "
            f"what the model knows, and are marked {'outside=T' if as_xyz else 'nan'} in place of a value; the first "
            f"is frame {tally.first_outside}. Label such frames and train again.",
            err=True,
        )
