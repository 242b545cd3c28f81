"""`omfml info`."""

import json
from pathlib import Path

import click

from omfml_ase.cli.options import INPUT_FILE


@click.command("info")
@click.argument("path", metavar="MODEL", type=INPUT_FILE)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def info_command(path: Path, as_json: bool) -> None:
    """Say what a model predicts, how it was trained, and what error to expect."""
    from omfml_ase.modelfile import load
    from omfml_ase.summary import describe

    model = load(path)
    if as_json:
        click.echo(json.dumps({"property": model.property, "target": model.target, "unit": model.unit, **model.info}))
    else:
        versions = ", ".join(f"{package} {version}" for package, version in model.info["versions"].items())
        click.echo(f"{describe(model)}\nMade with: {versions}")
