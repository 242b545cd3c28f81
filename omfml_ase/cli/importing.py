"""`omfml import`."""

import re
from pathlib import Path
from typing import Any

import click

from omfml_ase.cli.options import INPUT_FILE, OUTPUT_FILE
from omfml_ase.cli.selection import check_option
from omfml_ase.importing.labels import import_labels
from omfml_ase.planning.goal import read_budget
from qc_gen.base.errors import InputError
from qc_gen.base.read import read_frames
from qc_gen.base.write import check_frames_output, write_frames

_MAX_NOTES = 20


def _rows(ctx: click.Context, param: click.Parameter, text: str | None) -> slice | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d{1,12})?:(\d{1,12})?(?::([1-9]\d{0,11}))?", text.strip())):
        raise click.BadParameter("Write START:STOP, counting from 0 below the header; STOP is the first row left out.")
    return slice(*(int(number) if number else None for number in match.groups()))


def _costs(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> dict[str, float]:
    costs = {}
    for text in texts:
        level, _, time = text.partition("=")
        try:
            costs[level] = read_budget(time)
        except InputError:
            raise click.BadParameter(f"Cannot read {text!r}. Write LEVEL=TIME, such as mp2=90s, 20m or 8h.") from None
    return costs


_COST: dict[str, Any] = {"multiple": True, "metavar": "LEVEL=TIME", "callback": _costs}


@click.command("import")
@click.argument("frames", type=INPUT_FILE)
@click.argument("sources", nargs=-1, metavar="TABLE...", type=click.Path(exists=True, path_type=Path))
@click.option("-o", "--output", required=True, type=OUTPUT_FILE, help="The labelled frames, as extended XYZ.")
@click.option("--property", default="energy", show_default=True, help="What the values are: energy, excitation, ...")
@click.option("--unit", help="eV, hartree, kcal/mol, kJ/mol or cm-1; none for a property that is no energy.")
@click.option(
    "--level",
    "levels",
    multiple=True,
    metavar="[COLUMN=]LEVEL",
    help="A column to take, or the level of each column or file in order. By default, headings or file names.",
)
@click.option("--rows", metavar="START:STOP", callback=_rows, help="The tables' rows that belong to the frames.")
@click.option("--extensive/--intensive", help="Whether a property of your own is a sum over atoms. Default: it is not.")
@click.option("--force-unit", default="eV/A", show_default=True, help="Of the forces in ASE files: hartree/bohr, ...")
@click.option("--gradients", is_flag=True, help="The ASE files hold gradients under the name of forces.")
@click.option("--cost", "costs", help="CPU time of one frame at a level: mp2=90s.", **_COST)
@click.option("--force-cost", "force_costs", help="The same, with forces.", **_COST)
@check_option
def import_command(frames: Path, sources: tuple[Path, ...], output: Path, check: bool, **options: Any) -> None:
    """Add labels from other programs to FRAMES.

    Each TABLE is a CSV file with a row per frame and a column per level, or one column of numbers. In their place,
    give one ASE file per level, or ORCA or Gaussian output files, or a folder of them.
    """
    if not (sources or options["costs"] or options["force_costs"]):
        raise click.UsageError("Give at least one table, ASE file or output file after FRAMES.")
    check_frames_output(output, frames, *sources)
    imported = import_labels(read_frames(frames, check=check), sources, **options)
    write_frames(output, imported.frames)
    for note in imported.notes[:_MAX_NOTES]:
        click.echo(note, err=True)
    if len(imported.notes) > _MAX_NOTES:
        click.echo(f"... and {len(imported.notes) - _MAX_NOTES} more.", err=True)
    click.echo(f"Wrote {len(imported.frames)} frames to {output}, with these labels:")
    for key, count in imported.counts.items():
        click.echo(f"{count:8}  {key}")
