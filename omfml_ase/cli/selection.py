"""The options that say what to take from a trajectory."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import click

from omfml_ase.cli.options import INPUT_FILE
from qc_gen.base.trajectory import Selection


def _elements(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    pairs = [pair.partition("=") for value in values for pair in value.split(",")]
    if not all(name.strip() and symbol.strip() for name, _, symbol in pairs):
        raise click.BadParameter("Write the atom's name, an equals sign and the element: NA=N.")
    return {name: symbol for name, _, symbol in pairs}


check_option = click.option(
    "--no-check", "check", flag_value=False, default=True, help="Accept geometries whose distances look implausible."
)

_OPTIONS = (
    click.option(
        "--topology", type=INPUT_FILE, help="Names the atoms of XTC, TRR, DCD or NetCDF: TPR, PRMTOP, GRO, ..."
    ),
    click.option("--select", metavar="ATOMS", help="Indices from 0 ('0-11,15'), or MDAnalysis's 'resname BNZ'."),
    click.option("--per-residue", is_flag=True, help="Take each selected residue as a molecule of its own."),
    click.option(
        "--element",
        "elements",
        multiple=True,
        metavar="NAME=SYMBOL",
        callback=_elements,
        help="The element of the atoms with this name; X drops them. Repeat it for more names.",
    ),
    click.option("--start", type=click.IntRange(0, 2**62), default=0, metavar="N", help="First frame, from 0."),
    click.option("--stop", type=click.IntRange(0, 2**62), metavar="N", help="First frame to leave out."),
    click.option("--stride", type=click.IntRange(1, 2**62), default=1, metavar="N", help="Take every Nth frame."),
    check_option,
)


def selection_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the trajectory options to a command, which receives them as one argument, ``selection: Selection``."""

    @functools.wraps(command)
    def with_selection(**options: Any) -> Any:
        names = [field.name for field in dataclasses.fields(Selection) if field.name not in ("charge", "multiplicity")]
        return command(selection=Selection(**{name: options.pop(name) for name in names}), **options)

    for option in reversed(_OPTIONS):
        option(with_selection)
    return with_selection
