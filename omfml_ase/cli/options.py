"""Options that several commands share."""

from pathlib import Path

import click

INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)

levels_option = click.option(
    "--level",
    "levels",
    multiple=True,
    metavar="LEVEL[:N]",
    help="A level and how many frames it gets. Repeat it, cheapest first; the last is the target.",
)
seed_option = click.option("--seed", type=click.IntRange(min=0), default=0, help="Seed of every random draw.")
