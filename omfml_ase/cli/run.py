"""`omfml run`."""

import textwrap
from pathlib import Path

import click

from omfml_ase.cli.options import INPUT_FILE


@click.command("run")
@click.argument("config", type=INPUT_FILE)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="The run's folder. Default: CONFIG's name without .toml, and -run.",
)
def run_command(config: Path, output: Path | None) -> None:
    """Sample, label, train, test and report, as the TOML file CONFIG says. Running it again resumes."""
    from omfml_ase.campaign import run
    from omfml_ase.cli.sample import plain_warnings
    from omfml_ase.summary import describe

    with plain_warnings():
        outcome = run(config, output, click.echo)
    folder = outcome.folder
    click.echo(f"\n{describe(outcome.model)}")
    click.echo(f"Wrote {folder.model}, {folder.report} and {folder.store}\n")
    click.echo("\n".join(outcome.findings()))
    click.echo(f"\nTo use the model:\n\n{textwrap.indent(outcome.usage(), '    ')}")
