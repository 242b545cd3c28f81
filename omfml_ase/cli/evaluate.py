"""`omfml evaluate`."""

import json
from pathlib import Path

import click

from omfml_ase.cli.options import INPUT_FILE


@click.command("evaluate")
@click.argument("path", metavar="MODEL", type=INPUT_FILE)
@click.argument("test", type=INPUT_FILE)
@click.option("--given", multiple=True, metavar="LEVEL", help="Use the frames' own labels at this cheaper level.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, in eV and Angstrom.")
def evaluate_command(path: Path, test: Path, given: tuple[str, ...], as_json: bool) -> None:
    """Measure a model's error on frames with target-level labels."""
    from omfml_ase.evaluation import evaluate
    from omfml_ase.modelfile import load
    from omfml_ase.summary import describe_errors

    model = load(path)
    summary = evaluate(model, test, given=given).summary()
    click.echo(json.dumps(summary) if as_json else describe_errors(summary, model.unit))
