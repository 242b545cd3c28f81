"""`omfml plan`."""

import json
from pathlib import Path
from typing import Any

import click

from omfml_ase.cli.options import INPUT_FILE, levels_option, seed_option


@click.command("plan")
@click.argument("data", type=INPUT_FILE)
@click.option("--budget", metavar="TIME", help="CPU time for new labels: 90s, 20m, 8h.")
@click.option("--target-error", metavar="E", help="A mean absolute error, in eV or with its unit: 0.005, 5meV.")
@click.option("--property", help="What to plan for. Default: energy, or the data's only property.")
@levels_option
@click.option("--no-forces", "forces", flag_value=False, default=True, help="Plan without forces.")
@click.option(
    "--frames",
    type=click.IntRange(min=1),
    metavar="N",
    help="The most frames to be had. Default: those of DATA if some are unlabelled, else any number.",
)
@seed_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def plan_command(data: Path, as_json: bool, **options: Any) -> None:
    """From the pilot in DATA: how many frames each level should get, which get forces, and which are not worth it."""
    from omfml_ase.campaign.advice import advise
    from omfml_ase.diagnostics.tables import aligned

    advice = advise(data, **options)
    if as_json:
        click.echo(json.dumps(advice.summary(), indent=2))
    else:
        click.echo("\n".join([aligned(advice.table()), "", *advice.findings(), "", *advice.instructions()]))
