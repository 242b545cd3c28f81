"""`omfml export`."""

from pathlib import Path

import click

from omfml_ase.cli.options import INPUT_FILE, levels_option, seed_option
from omfml_ase.dataset import default_property
from omfml_ase.importing.needed import LISTING, needed_frames, write_needed
from qc_gen.base.errors import unknown
from qc_gen.base.read import read_frames
from qc_gen.base.write import check_frames_output, write_frames


@click.command("export")
@click.argument("data", type=INPUT_FILE)
@click.option(
    "-o", "--output", required=True, type=click.Path(path_type=Path), help="An XYZ file, or with --needed a folder."
)
@click.option("--needed", is_flag=True, help="Write the geometries that each --level still needs, one file each.")
@levels_option
@click.option("--property", help="The label that the levels are to have. Default: energy, or the data's only one.")
@click.option("--only", metavar="LEVEL", help="Write the files of this one level.")
@click.option("--template", type=INPUT_FILE, help="An input file with $geometry, $charge and $multiplicity in it.")
@seed_option
def export_command(
    data: Path,
    output: Path,
    needed: bool,
    levels: tuple[str, ...],
    property: str | None,
    only: str | None,
    template: Path | None,
    seed: int,
) -> None:
    """Write labelled frames, or the geometries still to be computed by another program."""
    if needed != bool(levels) or ((only or template) and not needed):
        raise click.UsageError("--needed goes with --level, and --only and --template go with both.")
    if not needed:
        check_frames_output(output, data)
        frames = read_frames(data, check=False)
        write_frames(output, frames)
        click.echo(f"Wrote {len(frames)} frames to {output}.")
        return
    frames = read_frames(data)
    property = property or default_property(frames)
    wanted = needed_frames(frames, levels, property, seed)
    if only and only.lower() not in wanted:
        raise unknown("level", only, wanted)
    wanted = {only.lower(): wanted[only.lower()]} if only else wanted
    for level, folder in write_needed(frames, wanted, output, template).items():
        click.echo(f"{level}: {len(wanted[level])} geometries need their {property}, listed in {folder / LISTING}")
