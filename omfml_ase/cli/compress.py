"""`omfml compress`."""

from pathlib import Path

import click

from omfml_ase.cli.options import INPUT_FILE, OUTPUT_FILE, seed_option
from qc_gen.base.files import check_output


@click.command("compress")
@click.argument("path", metavar="MODEL", type=INPUT_FILE)
@click.option("--centres", type=int, help="The most frames that a level keeps.")
@click.option("--loss", type=float, help="Or the mean change to accept, in eV. Default: under 10% more error.")
@seed_option
@click.option("-o", "--output", type=OUTPUT_FILE, required=True, help="The smaller model's file.")
def compress_command(path: Path, centres: int | None, loss: float | None, seed: int, output: Path) -> None:
    """Make a faster copy of a model, with fewer centres, and say what that costs."""
    from omfml_ase.compression import compress
    from omfml_ase.modelfile import load
    from omfml_ase.summary import describe

    check_output(output, path)
    model = compress(load(path), centres=centres, loss=loss, seed=seed)
    model.save(output)
    click.echo(f"{describe(model)}\nWrote {output}")
